#pragma once

#include "base/warnings.hpp"
#include "cluster/cost.hpp"

namespace tutti {

/// The GPUs that a benchmark has in each NVLink domain: all of them, or those of the cluster's segment.
Count gpus_of_domain(const Cluster& cluster);

/// The GPUs of one half of a node, which has a CPU of its own. Nothing unless PCIe joins more than four.
std::optional<Count> socket_gpus(const Cluster& cluster);

/// A benchmark's one group: `ranks_per_node` of its ranks on each node, in order.
/// Throws InputError if the cluster has no such nodes.
Placement benchmark_placement(const Cluster& cluster, Count ranks, Count ranks_per_node);

/// What a benchmark's log or result tells of the ranks that made a call.
struct BenchmarkGroup {
  Count ranks = 0;
  Count nodes = 0;        ///< 0 if unknown.
  Count all_ranks = 0;    ///< Of the groups that ran at once; 0 if this was the only one.
  bool all_send = false;  ///< The call is a `send` that every rank makes to the next, and not one of a pair.
  NcclEnvironment nccl;
};

/// The placement, with all that the benchmark puts on the links at once.
Placement under_load_of(const BenchmarkGroup& group, const Cluster& cluster, Placement placement);

/// Where the group sits, under its load. Warns if that is a guess, and throws InputError if the cluster has no such
/// nodes. Both name `source`.
Placement place_benchmark(const BenchmarkGroup& group, const Cluster& cluster, std::string_view source,
                          Warnings& warnings);

/// What a benchmark should measure for one call. `bytes` is the larger of one rank's input and output.
double expected_seconds(const Cluster& cluster, Collective op, Count bytes, const Placement& placement);

}  // namespace tutti
