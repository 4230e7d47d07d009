#include "predict/placement.hpp"

#include <algorithm>
#include <optional>

#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {
namespace {

// How a group lies over units of consecutive ranks: nodes or domains.
struct Spread {
  Count units = 1;
  Count least_per_unit = 1;
};

// The largest that cuts no group which a domain could hold; failing that, the largest.
Count segment_gpus(const Cluster& cluster, const Workload& workload) {
  const Count domain = cluster.nvlink_domain;
  if (workload.ranks <= domain) return domain;
  std::optional<Count> largest;
  for (Count size = domain; 2 * size > domain; size -= cluster.gpus_per_node) {
    if (workload.ranks % size != 0) continue;
    const auto stays_whole = [&](const Group& group) {
      const Count span = group.axes.empty() ? 1 : group.axes.back().stride * group.axes.back().size;
      return span > domain || size % span == 0;
    };
    if (std::all_of(workload.groups.begin(), workload.groups.end(), stays_whole)) return size;
    largest = largest.value_or(size);
  }
  return largest.value_or(domain);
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

Placer::Placer(const Workload& workload, const Cluster& cluster)
    : workload_(&workload), node_gpus_(cluster.gpus_per_node), domain_gpus_(segment_gpus(cluster, workload)) {}

Placement Placer::of_group(const Group& group) const {
  const Count ranks = workload_->ranks;
  const Spread nodes = worst_spread(group, ranks, node_gpus_);
  const Spread domains = domain_gpus_ == node_gpus_ ? nodes : worst_spread(group, ranks, domain_gpus_);
  return {.ranks = group.size,
          .domains = domains.units,
          .nodes = nodes.units,
          .least_per_node = nodes.least_per_unit,
          .job_gpus = ranks};
}

Placement Placer::of_pair(const Comm& comm, Count program) const {
  const Workload& workload = *workload_;
  const Count first = first_rank_of(workload, program);
  const Count period = workload.program_stride * std::ssize(workload.programs);
  const Count ranks_tried = workload.ranks <= std::min(node_gpus_, domain_gpus_)
                                ? 0
                                : std::min(workload.ranks / std::ssize(workload.programs), 2 * domain_gpus_);
  Placement pair{.ranks = 2, .least_per_node = 2, .job_gpus = workload.ranks};
  for (Count i = 0; i < ranks_tried && (pair.domains == 1 || pair.nodes == 1); ++i) {
    const Count rank = first + i / workload.program_stride * period + i % workload.program_stride;
    const Count peer = call_of_rank(workload, comm, rank).peer_rank;
    if (rank / domain_gpus_ != peer / domain_gpus_) pair.domains = 2;
    if (rank / node_gpus_ != peer / node_gpus_) pair.nodes = 2;
  }
  pair.least_per_node = 2 / pair.nodes;
  return pair;
}

}  // namespace tutti
