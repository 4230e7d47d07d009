#pragma once

#include <optional>

#include "cluster/cost.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// Of a job of `nodes` in segments of `size`.
constexpr Count last_segment_nodes(Count nodes, Count size) { return (nodes - 1) % size + 1; }

/// The nodes of a job in each rack-sized NVLink domain: the cluster's `segment_nodes`, or else what keeps its groups
/// whole and its last segment largest. As in Slurm, that divides the job or is a whole rack, so 256 GPUs use 64 of each
/// 72. Nothing if domains are not racks.
std::optional<Count> segment_nodes(const Workload& workload, const Cluster& cluster);

/// Of a call whose group sits so.
inline Cost cost_at(const CostModel& costs, const Comm& comm, const Placement& placement) {
  if (!comm.routing) return costs.collective(comm.op, comm.bytes(), placement);
  const Count mean_bytes = std::min(comm.in_elems, comm.out_elems) * bytes_of(comm.dtype);
  return costs.routed_tokens(comm.routing, mean_bytes, comm.bytes(), placement);
}

/// Where a workload's ranks sit on a cluster. Ranks fill nodes in order, and nodes fill one segment in each domain.
class Placer {
 public:
  /// Both must outlive it.
  Placer(const Workload& workload, const Cluster& cluster);

  /// Of the instance of the group that is spread worst, since a step waits for that one.
  Placement of_group(const Group& group) const;
  /// Of the pair that is farthest apart, among the ranks of the program that make this send or receive.
  Placement of_pair(const Comm& comm, Count program) const;

  /// The job's neighbouring ranks that reach each other without the network.
  Count joined_ranks() const { return std::max(domain_gpus_, std::min(node_gpus_, joined_gpus(*cluster_))); }

 private:
  Count ranks_under(const SwitchTier& tier) const;

  const Workload* workload_;
  const Cluster* cluster_;
  Count node_gpus_;
  Count domain_gpus_;
};

}  // namespace tutti
