#include "measure/replay/host_work.hpp"

#include <algorithm>
#include <chrono>

namespace tutti {
namespace {

Cluster with_host_apart(Cluster cluster) {
  cluster.host_is_device = false;
  return cluster;
}

}  // namespace

HostWork::HostWork(const Cluster& cluster, std::string_view framework)
    : cluster_(with_host_apart(cluster)), framework_(cluster_, framework), bare_(cluster_, "") {}

double HostWork::kernel_s(const Kernel& kernel) const {
  return std::max(0.0, framework_.kernel(kernel).host_s - bare_.kernel(kernel).host_s);
}

double HostWork::call_s() const {
  const auto host_s = [](const CostModel& costs) {
    return costs.collective(Collective::barrier, 0, {.ranks = 2}).host_s;
  };
  return std::max(0.0, host_s(framework_) - host_s(bare_));
}

double HostWork::step_s() const { return framework_.step_overhead_s(); }

void work_on_host(double seconds) {
  if (seconds <= 0) return;
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  while (Clock::now() < end) {
  }
}

}  // namespace tutti
