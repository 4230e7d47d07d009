#include "predict/placement.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "base/numbers.hpp"
#include "cluster/placement.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {
namespace {

// How a group lies over units of consecutive ranks: nodes or domains.
struct Spread {
  Count units = 1;
  Count least_per_unit = 1;
};

// The narrowest group that a domain could hold and segments of this size cut, by the ranks that it spans.
Count narrowest_cut(const Workload& workload, Count domain, Count size) {
  Count narrowest = domain + 1;
  for (const Group& group : workload.groups) {
    const Count span = group.axes.empty() ? 1 : group.axes.back().stride * group.axes.back().size;
    if (size % span != 0) narrowest = std::min(narrowest, span);
  }
  return narrowest;
}

// What files of version 1 were calibrated with: at least half a rack, even if that cuts a group.
Count version_1_segment(const Workload& workload, const Cluster& cluster, Count nodes, Count rack_nodes) {
  std::optional<Count> largest;
  for (Count size = rack_nodes; 2 * size > rack_nodes; --size) {
    if (nodes % size != 0) continue;
    if (narrowest_cut(workload, cluster.nvlink_domain, size * cluster.gpus_per_node) > cluster.nvlink_domain)
      return size;
    largest = largest.value_or(size);
  }
  return largest.value_or(rack_nodes);
}

// From the first member to the last, with both.
Count span_of(const Group& group) {
  if (!group.members.empty()) {
    const auto [first, last] = std::ranges::minmax(group.members);
    return last - first + 1;
  }
  Count span = 1;
  for (const Axis& axis : group.axes) span += axis.stride * (axis.size - 1);
  return span;
}

// Nothing if the instances of the role do not all lie alike.
std::optional<Spread> regular_spread(const Group& role, Count unit) {
  Count together = 1;
  for (const Axis& axis : role.axes) {
    const Count span = axis.stride * axis.size;
    if (axis.stride >= unit) break;
    if (unit % span == 0) {
      together *= axis.ends_only ? 2 : axis.size;
    } else if (unit % axis.stride != 0 || span % unit != 0 || axis.end_inset > 0) {
      return std::nullopt;
    } else if (!axis.ends_only) {
      together *= unit / axis.stride;
    }
  }
  return Spread{role.size / together, together};
}

Spread counted_spread(std::vector<Count> members, Count unit) {
  std::sort(members.begin(), members.end());
  Spread spread{0, std::ssize(members)};
  for (auto first = members.begin(); first != members.end(); ++spread.units) {
    const auto last = std::lower_bound(first, members.end(), (*first / unit + 1) * unit);
    spread.least_per_unit = std::min<Count>(spread.least_per_unit, last - first);
    first = last;
  }
  return spread;
}

Spread worst_spread(const Group& group, Count ranks, Count unit) {
  if (ranks <= unit) return {1, group.size};
  if (!group.members.empty()) return counted_spread(group.members, unit);
  if (const auto regular = regular_spread(group, unit)) return *regular;
  // The instances that straddle a boundary hold the ranks beside it, and their pattern soon repeats.
  constexpr Count boundaries_tried = 8;
  const Count last_tried = group.size == ranks ? 0 : std::min(ranks - 1, boundaries_tried * unit);
  Spread worst{1, group.size};
  for (Count rank = 0; rank <= last_tried; rank += unit) {
    const Spread spread = counted_spread(members_of(group, rank), unit);
    worst = {std::max(worst.units, spread.units), std::min(worst.least_per_unit, spread.least_per_unit)};
  }
  return worst;
}

}  // namespace

std::optional<Count> segment_nodes(const Workload& workload, const Cluster& cluster) {
  const Count rack_nodes = cluster.nvlink_domain / cluster.gpus_per_node;
  if (rack_nodes <= 1) return std::nullopt;
  const Count nodes = ceil_div(workload.ranks, cluster.gpus_per_node);
  if (cluster.segment_nodes > 0) return std::min(nodes, cluster.segment_nodes);
  if (nodes <= rack_nodes) return nodes;
  if (cluster.version_1_collectives) return version_1_segment(workload, cluster, nodes, rack_nodes);
  // Narrow groups talk most, so they count first. Then the smallest segment, whose NICs set the pace of a ring.
  const auto merit = [&](Count size) {
    return std::pair(narrowest_cut(workload, cluster.nvlink_domain, size * cluster.gpus_per_node),
                     last_segment_nodes(nodes, size));
  };
  Count best = rack_nodes;
  for (Count size = rack_nodes - 1; size > 0; --size) {
    if (nodes % size == 0 && merit(size) > merit(best)) best = size;
  }
  return best;
}

Placer::Placer(const Workload& workload, const Cluster& cluster)
    : workload_(&workload), cluster_(&cluster), node_gpus_(cluster.gpus_per_node), domain_gpus_(cluster.nvlink_domain) {
  if (const auto nodes = segment_nodes(workload, cluster)) domain_gpus_ = *nodes * node_gpus_;
}

Count Placer::ranks_under(const SwitchTier& tier) const {
  const Count gpus = tier.nodes * node_gpus_;
  return gpus < cluster_->nvlink_domain ? gpus : gpus / cluster_->nvlink_domain * domain_gpus_;
}

Placement Placer::of_group(const Group& group) const {
  const Count ranks = workload_->ranks;
  const Spread nodes = worst_spread(group, ranks, node_gpus_);
  const Spread domains = domain_gpus_ == node_gpus_ ? nodes : worst_spread(group, ranks, domain_gpus_);
  Placement placement{.ranks = group.size,
                      .domains = domains.units,
                      .nodes = nodes.units,
                      .least_per_node = nodes.least_per_unit,
                      .least_per_domain = domains.least_per_unit,
                      .job_gpus = ranks,
                      .span_nodes = std::max(nodes.units, ceil_div(span_of(group), node_gpus_))};
  for (std::size_t tier = 0; tier < placement.switches.size(); ++tier) {
    const SwitchTier& switches = cluster_->switches[tier];
    if (switches.oversubscription > 1)
      placement.switches[tier] = worst_spread(group, ranks, ranks_under(switches)).units;
  }
  if (const auto half = socket_gpus(*cluster_); half && worst_spread(group, ranks, *half).units > nodes.units) {
    // Groups that take turns in a node all cross between its halves, and of neighbouring ones only the middle one.
    const Count stride = group.axes.empty() ? 1 : group.axes.front().stride;
    placement.socket_sharers = std::min(stride, *half);
  }
  return placement;
}

Placement Placer::of_pair(const Comm& comm, Count program) const {
  const Workload& workload = *workload_;
  const Count first = first_rank_of(workload, program);
  const Count period = workload.program_stride * std::ssize(workload.programs);
  const std::optional<Count> half = socket_gpus(*cluster_);
  const Count ranks_tried =
      workload.ranks <= std::min(half.value_or(node_gpus_), domain_gpus_)
          ? 0
          : std::min(workload.ranks / std::ssize(workload.programs), 2 * std::max(domain_gpus_, node_gpus_));
  Placement pair{.ranks = 2, .least_per_node = 2, .job_gpus = workload.ranks};
  Count distance = 0;
  for (Count i = 0; i < ranks_tried && (pair.domains == 1 || pair.nodes == 1); ++i) {
    const Count rank = first + i / workload.program_stride * period + i % workload.program_stride;
    const Count peer = call_of_rank(workload, comm, rank).peer_rank;
    if (rank / domain_gpus_ != peer / domain_gpus_) pair.domains = 2;
    if (rank / node_gpus_ != peer / node_gpus_) pair.nodes = 2;
    if (half && rank / node_gpus_ == peer / node_gpus_ && rank / *half != peer / *half)
      pair.socket_sharers = std::min(std::abs(rank - peer), *half);
    distance = std::abs(rank - peer);
  }
  pair.span_nodes = 1 + ceil_div(distance, node_gpus_);
  pair.changes_rail = distance % node_gpus_ != 0;
  // The pairs lie side by side over the whole group, so some of them cross each edge of a switch that it spans.
  for (std::size_t tier = 0; tier < pair.switches.size() && pair.domains > 1; ++tier) {
    const SwitchTier& switches = cluster_->switches[tier];
    if (switches.oversubscription > 1)
      pair.switches[tier] =
          std::min<Count>(2, worst_spread(workload.groups[comm.group], workload.ranks, ranks_under(switches)).units);
  }
  pair.least_per_node = 2 / pair.nodes;
  return pair;
}

}  // namespace tutti
