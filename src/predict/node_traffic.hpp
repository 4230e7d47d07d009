#pragma once

#include <vector>

#include "cluster/cost.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// The bytes that cross the network in a step, between bins of consecutive nodes.
struct NodeTraffic {
  Count nodes_per_bin = 1;
  std::vector<std::vector<double>> bytes;  ///< From the row's bin to the column's.
};

/// A send goes to its peer and an all-to-all to every member. Other collectives count as rings, which pass their bytes
/// to the next NVLink domain of the group.
NodeTraffic node_traffic(const Workload& workload, const CostModel& costs, Count most_bins);

}  // namespace tutti
