#include "cluster/placement.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace tutti {

Placement benchmark_placement(const Cluster& cluster, Count ranks, Count ranks_per_node) {
  const Count per_node = std::min(ranks, ranks_per_node);
  if (per_node > cluster.gpus_per_node) {
    fail("{} ranks share a node, but the nodes of cluster {} hold {}: see --gpus-per-node", per_node, cluster.name,
         cluster.gpus_per_node);
  }
  const Count nodes = ceil_div(ranks, per_node);
  const Count on_last_node = ranks - (nodes - 1) * per_node;
  const Count taken = (nodes - 1) * cluster.gpus_per_node + on_last_node;
  require_room_for(cluster, taken);
  const Count domains =
      cluster.nvlink_domain >= cluster.gpus_per_node
          ? ceil_div(taken, cluster.nvlink_domain)
          : (nodes - 1) * ceil_div(per_node, cluster.nvlink_domain) + ceil_div(on_last_node, cluster.nvlink_domain);
  return {.ranks = ranks,
          .domains = domains,
          .nodes = nodes,
          .least_per_node = on_last_node,
          .job_gpus = cluster.shared_bus ? ranks : taken};
}

}  // namespace tutti
