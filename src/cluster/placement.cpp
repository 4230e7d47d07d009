#include "cluster/placement.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cluster/link_presets.hpp"

namespace tutti {

Count gpus_of_domain(const Cluster& cluster) {
  return cluster.segment_nodes > 0 ? std::min(cluster.segment_nodes * cluster.gpus_per_node, cluster.nvlink_domain)
                                   : cluster.nvlink_domain;
}

std::optional<Count> socket_gpus(const Cluster& cluster) {
  const bool pcie = is_pcie(cluster.gpu_link) || joined_gpus(cluster) > cluster.nvlink_domain;
  if (!pcie || cluster.host_is_device || cluster.gpus_per_node <= 4 || cluster.gpus_per_node % 2 != 0)
    return std::nullopt;
  return cluster.gpus_per_node / 2;
}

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
          ? ceil_div(taken, gpus_of_domain(cluster))
          : (nodes - 1) * ceil_div(per_node, cluster.nvlink_domain) + ceil_div(on_last_node, cluster.nvlink_domain);
  return {.ranks = ranks,
          .domains = domains,
          .nodes = nodes,
          .least_per_node = on_last_node,
          .job_gpus = cluster.shared_bus ? ranks : taken,
          .span_nodes = nodes,
          .switches = {ceil_div(nodes, cluster.switches[0].nodes), ceil_div(nodes, cluster.switches[1].nodes)},
          .socket_sharers = per_node > socket_gpus(cluster).value_or(per_node) ? 1 : 0,
          .changes_rail = per_node > 1};
}

Placement under_load_of(const BenchmarkGroup& group, const Cluster& cluster, Placement placement) {
  placement.job_gpus = std::max(group.ranks, group.all_ranks);
  placement.nccl = group.nccl;
  // A ring of sends loads a bus as twice as many ranks in pairs do.
  if (group.all_send && cluster.shared_bus) placement.job_gpus *= 2;
  return placement;
}

Placement place_benchmark(const BenchmarkGroup& group, const Cluster& cluster, std::string_view source,
                          Warnings& warnings) {
  Count per_node = cluster.gpus_per_node;
  if (group.nodes == 0 && per_node > 1) {
    warnings.add(fmt::format("{} names no hosts, so its ranks are taken to fill nodes of {}; see --gpus-per-node",
                             source, per_node));
  }
  // CPU ranks talk through the same sockets whether or not they share a host.
  if (group.nodes > 0 && !cluster.host_is_device) per_node = ceil_div(group.ranks, group.nodes);
  try {
    return under_load_of(group, cluster, benchmark_placement(cluster, group.ranks, per_node));
  } catch (const InputError& error) {
    fail("{}: {}", source, error.what());
  }
}

double expected_seconds(const Cluster& cluster, Collective op, Count bytes, const Placement& placement) {
  return CostModel(cluster, "").collective(op, bytes, placement).device_s;
}

}  // namespace tutti
