#pragma once

#include "cluster/cost.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// Where a workload's ranks sit on a cluster. Ranks fill nodes in order. A job larger than a rack-sized NVLink domain
/// is cut into equal segments, one to a domain, as schedulers of such racks do: 256 GPUs use 64 of each 72.
class Placer {
 public:
  Placer(const Workload& workload, const Cluster& cluster);

  /// Of the instance of the group that is spread worst, since a step waits for that one.
  Placement of_group(const Group& group) const;
  /// Of the pair that is farthest apart, among the ranks of the program that make this send or receive.
  Placement of_pair(const Comm& comm, Count program) const;

  Count domain_gpus() const { return domain_gpus_; }

 private:
  const Workload* workload_;
  Count node_gpus_;
  Count domain_gpus_;
};

}  // namespace tutti
