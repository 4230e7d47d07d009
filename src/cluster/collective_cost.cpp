#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.hpp"
#include "cluster/collective_timer.hpp"
#include "cluster/version_1_collectives.hpp"

namespace tutti {

Count networked_domains(const Cluster& cluster, const Placement& placement) {
  return joined_gpus(cluster) > cluster.nvlink_domain ? placement.nodes : placement.domains;
}

// ProcessGroupGloo gathers into a tensor of its own, and copies all of that out. For a reduce-scatter it clones the
// input, reduces the clone, and copies the rank's share out.
Count staged_bytes(Collective op, Count bytes, Count ranks) {
  if (op == Collective::all_gather) return 2 * bytes;
  return op == Collective::reduce_scatter ? 2 * (bytes + bytes / ranks) : 0;
}

Cost CostModel::as_call(Cost on_links, const Placement& placement) const {
  const DeviceConstants& device = cluster_->constants.device;
  const double doublings = std::log2(static_cast<double>(placement.ranks));
  // The latest of n normally spread arrivals grows with the root of log n.
  const double skews = cluster_->version_1_collectives ? doublings : std::sqrt(doublings);
  on_links.device_s = (on_links.device_s + skews * framework_->skew_us * 1e-6) * device.time_scale;
  for (double& seconds : on_links.wire_s) seconds *= device.time_scale;
  on_links.host_s = serves_ ? 0 : framework_->call_us * 1e-6 * device.host_slowdown * device.time_scale;
  return on_links;
}

Cost CostModel::collective(Collective op, Count bytes, const Placement& placement) const {
  if (placement.ranks <= 1) return {};
  if (cluster_->network_gbps == 0 && networked_domains(*cluster_, placement) > 1)
    fail("a group spans NVLink domains, but cluster {} has no network", cluster_->name);
  if (serves_ && op == Collective::all_reduce) {
    if (const std::optional<Cost> own = engine_all_reduce(bytes, placement)) return *own;
  }
  const auto time = cluster_->version_1_collectives ? version_1_time_on_links : time_on_links;
  Cost cost = as_call(time(*cluster_, *framework_, op, static_cast<double>(bytes), placement), placement);
  if (cluster_->host_is_device) cost.held_s = std::exchange(cost.host_s, 0);
  if (cluster_->staged_collectives && !is_bare()) {
    if (const Count staged = staged_bytes(op, bytes, placement.ranks); staged > 0)
      cost.held_s += kernel(ElementwiseKernel{staged}).device_s;
  }
  return cost;
}

}  // namespace tutti
