#include "cluster/cost.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

const FrameworkConstants& constants_of_framework(const Constants& constants, std::string_view framework) {
  if (framework.empty()) return constants.frameworks.front();
  const auto* found = std::ranges::find(costed_frameworks, framework);
  if (found == costed_frameworks.end()) {
    fail("framework {} has no constants: it must be one of {}", framework,
         join(std::span(costed_frameworks).subspan(1), ", "));
  }
  return constants.frameworks[found - costed_frameworks.begin()];
}

}  // namespace

CostModel::CostModel(const Cluster& cluster, std::string_view framework, Count gpus)
    : cluster_(&cluster),
      framework_(&constants_of_framework(cluster.constants, framework)),
      kernel_scale_(cluster.constants.device.time_scale *
                    (1 + framework_->straggler_share * std::log2(static_cast<double>(gpus)))) {}

double CostModel::overlap_slowdown() const {
  return cluster_->constants.kernels.overlap_slowdown * framework_->overlap_share;
}

double CostModel::step_overhead_s() const {
  const DeviceConstants& device = cluster_->constants.device;
  return framework_->step_ms * 1e-3 * device.host_slowdown * device.time_scale;
}

double CostModel::peak_flops(DType dtype) const {
  const DeviceSpec& device = cluster_->device;
  switch (bytes_of(dtype)) {
    case 1:
      if (device.fp8_tflops == 0) fail("{} cannot compute in {}: choose another --dtype", device.name, name_of(dtype));
      return device.fp8_tflops * 1e12;
    case 2:
      return device.peak_tflops * 1e12;
    case 4:
      return device.fp32_tflops * 1e12;
    default:
      return device.fp32_tflops * 1e12 / 2;
  }
}

double CostModel::memory_bytes() const { return cluster_->device.memory_gib * gib; }

double CostModel::reserved_bytes(double peak_bytes) const {
  const DeviceConstants& device = cluster_->constants.device;
  return device.reserved_gib * gib + device.fragmentation * peak_bytes;
}

}  // namespace tutti
