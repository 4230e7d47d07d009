#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/cost.hpp"

namespace tutti {

/// Which ranks share a host.
struct HostMap {
  explicit HostMap(std::span<const std::string> hosts);

  std::vector<std::vector<Count>> ranks_by_host;  ///< Hosts in the order of their first rank.
  std::vector<Count> host_of;                     ///< By rank, as an index into that.
  std::vector<Count> local_rank;

  Count hosts_holding(std::span<const Count> ranks) const;
};

/// Where the members sit if the running hosts are the cluster's nodes. A host with more ranks than a node has GPUs
/// counts as several nodes, so that ranks on one machine can stand for a cluster.
Placement placement_on(const Cluster& cluster, const HostMap& hosts, std::span<const Count> members);

}  // namespace tutti
