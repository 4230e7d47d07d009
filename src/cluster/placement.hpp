#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// A benchmark's one group: `ranks_per_node` of its ranks on each node, in order.
/// Throws InputError if the cluster has no such nodes.
Placement benchmark_placement(const Cluster& cluster, Count ranks, Count ranks_per_node);

}  // namespace tutti
