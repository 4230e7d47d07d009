#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// A benchmark's one group: `ranks_per_node` of its ranks on each node, in order.
/// Throws InputError if the cluster has no such nodes.
Placement benchmark_placement(const Cluster& cluster, Count ranks, Count ranks_per_node);

/// For a send that every rank makes to the next. That loads a shared bus as twice as many ranks in pairs do.
inline Placement with_all_sending(const Cluster& cluster, Placement placement) {
  if (cluster.shared_bus) placement.job_gpus *= 2;
  return placement;
}

}  // namespace tutti
