#include "measure/bench/bench.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "measure/bench/measurement.hpp"

namespace tutti {
namespace {

using RankGroups = std::vector<std::vector<Count>>;

void require_distinct_ranks(const RankGroups& groups, Count ranks) {
  std::set<Count> seen;
  for (const std::vector<Count>& members : groups) {
    for (const Count rank : members) {
      if (rank >= ranks) fail("there is no rank {}: the run has ranks 0 to {}", rank, ranks - 1);
      if (!seen.insert(rank).second) fail("rank {} is named twice among the sources and destinations", rank);
    }
  }
}

// By default, pairwise joins each rank of the first half with its like in the second.
RankGroups pairs_of(const BenchPlan& plan, Count ranks) {
  const bool single = plan.ops.front()->form == BenchOp::Form::one_pair;
  RankGroups pairs;
  for (std::size_t i = 0; i < plan.sources.size(); ++i) pairs.push_back({plan.sources[i], plan.destinations[i]});
  for (Count i = 0; plan.sources.empty() && i < (single ? 1 : std::max<Count>(1, ranks / 2)); ++i) {
    pairs.push_back({i, single ? 1 : i + std::max<Count>(1, ranks / 2)});
  }
  return pairs;
}

bool names_fan_ends(const BenchPlan& plan) {
  return plan.ops.front()->is_fan() && !(plan.sources.empty() && plan.destinations.empty());
}

RankGroups groups_of(const BenchPlan& plan, const Transport& transport) {
  RankGroups groups;
  if (plan.ops.front()->is_pair()) {
    groups = pairs_of(plan, transport.size());
  } else if (names_fan_ends(plan)) {
    groups = {plan.sources.empty() ? plan.destinations : plan.sources};
    groups[0].insert(groups[0].begin(), plan.roots.front());
  } else {
    groups = split_ranks(plan.split, transport.hosts());
  }
  require_distinct_ranks(groups, transport.size());
  return groups;
}

void require_suited(const BenchPlan& plan, const BenchOp& op, const RankGroups& groups) {
  for (const std::vector<Count>& members : groups) {
    const Count size = std::ssize(members);
    if (size < 2 && op.collective == Collective::send && !op.is_compute()) {
      fail("{} needs at least 2 ranks in a group, but rank {} is alone in its own", op.name, members.front());
    }
    if (op.form == BenchOp::Form::uneven && !plan.weights.empty() && std::ssize(plan.weights) != size) {
      fail("--weights has {} numbers, but a group has {} ranks", plan.weights.size(), size);
    }
  }
}

std::vector<Count> roots_of(const BenchPlan& plan, const BenchOp& op, const RankGroups& groups) {
  if (!op.has_root() || names_fan_ends(plan)) return {0};
  const Count smallest = std::ssize(*std::ranges::min_element(groups, {}, &std::vector<Count>::size));
  std::vector<Count> roots = plan.roots;
  for (const Count root : roots) {
    if (root >= smallest)
      fail("--root {}: a group has only {} ranks, so the last root is {}", root, smallest, smallest - 1);
  }
  for (Count root = 0; plan.roots.empty() && root < smallest; ++root) roots.push_back(root);
  return roots;
}

std::vector<BenchCase> cases_of(const BenchPlan& plan, const RankGroups& groups) {
  std::vector<BenchCase> cases;
  for (const BenchOp* op : plan.ops) {
    require_suited(plan, *op, groups);
    if (op->is_compute() || op->collective == Collective::barrier) {
      cases.push_back({.op = op});
      continue;
    }
    const auto reductions = std::span(plan.reductions).first(reduces(op->collective) ? plan.reductions.size() : 1);
    for (const DType dtype : plan.dtypes) {
      for (const ReduceOp reduction : reductions) {
        for (const Count root : roots_of(plan, *op, groups)) {
          for (const Count bits : plan.bits) {
            for (const Count bytes : plan.sizes_bytes) cases.push_back({op, dtype, reduction, root, bytes, bits});
          }
        }
      }
    }
  }
  return cases;
}

// Makes each kind of measurement when a case first needs it.
class Measurements {
 public:
  Measurements(BenchSession& session, std::span<const BenchCase> cases, Warnings& warnings)
      : session_(session), cases_(cases), warnings_(warnings) {}

  Measurement& of(const BenchCase& what) {
    const bool quantised = what.bits < 32;
    std::unique_ptr<Measurement>& made = made_[what.op->is_compute() ? what.op->name : quantised ? "quantised" : ""];
    if (made) return *made;
    if (what.op->is_compute()) {
      made = compute_measurement(session_, *what.op, warnings_);
    } else if (quantised) {
      made = quantised_measurement(session_, warnings_);
    } else if (session_.plan.beside != nullptr) {
      made = overlap_measurement(session_, cases_, warnings_);
    } else {
      made = what.op->is_pair() ? pair_measurement(session_) : plain_measurement(session_);
    }
    return *made;
  }

 private:
  BenchSession& session_;
  std::span<const BenchCase> cases_;
  Warnings& warnings_;
  std::map<std::string_view, std::unique_ptr<Measurement>> made_;
};

// The hosts of all ranks are known here, and may be fewer than the nodes that they stand for.
double expected_us_of(const BenchPoint& point, Collective op, const BenchResult& result, const BenchSession& session) {
  const Cluster& cluster = *session.plan.cluster;
  const Placement placement = placement_on(cluster, session.hosts, result.groups[point.group]);
  return expected_seconds(cluster, op, point.bytes, under_load_of(result.group_of(point), cluster, placement)) *
         us_per_s;
}

}  // namespace

BenchResult bench(Transport& transport, const BenchPlan& plan, Warnings& warnings,
                  const std::function<void(const BenchResult&, std::string_view next)>& so_far) {
  transport.control().agree("what to measure", fingerprint_of(plan));
  if (plan.timing.graph_launches > 0 && !transport.has_graphs()) {
    fail<UnavailableError>("--graph-launches: the {} transport has no graphs; only nccl has", transport.name());
  }
  if (plan.cluster != nullptr) require_room_for(*plan.cluster, transport.size());
  BenchResult result{.setting = setting_of(transport),
                     .cluster = plan.cluster != nullptr ? describe(*plan.cluster) : "",
                     .groups = groups_of(plan, transport),
                     .warmups = plan.timing.warmups,
                     .iterations = plan.timing.iterations,
                     .blocking = plan.timing.blocking};
  const std::vector<BenchCase> cases = cases_of(plan, result.groups);
  if (plan.beside != nullptr) {
    require_suited(plan, *plan.beside, split_ranks(plan.beside_split.value_or(plan.split), transport.hosts()));
  }

  BenchSession session{transport, plan, HostMap(transport.hosts()), BenchGroups(transport, result.groups, "bench")};
  Measurements measurements(session, cases, warnings);
  Footprint most;
  for (const BenchCase& what : cases) most.cover(measurements.of(what).footprint(what));
  session.memory.allocate(transport.device(), most, "the input and output of the largest size");

  for (Count cycle = 0; cycle < plan.cycles; ++cycle) {
    for (const BenchCase& what : cases) {
      if (so_far) so_far(result, fmt::format("{} of {}", what.op->name, human_bytes(static_cast<double>(what.bytes))));
      for (BenchPoint& point : measurements.of(what).run(what)) {
        if (names_fan_ends(plan)) point.root = plan.roots.front();
        if (plan.cluster != nullptr && point.collective)
          point.expected_us = expected_us_of(point, *point.collective, result, session);
        if (plan.cluster != nullptr && !point.expected_us) {
          warnings.add(fmt::format("--cluster gives no expected time for {}{}", point.op,
                                   point.quantised ? " with --bits" : (point.overlap ? " with --beside" : "")));
        }
        result.points.push_back(std::move(point));
      }
    }
  }
  return result;
}

}  // namespace tutti
