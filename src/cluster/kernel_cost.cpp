// What one kernel takes. docs/cost-model.md gives the equations.

#include <algorithm>
#include <cmath>

#include "base/numbers.hpp"
#include "cluster/cost.hpp"

namespace tutti {
namespace {

struct KernelWork {
  double seconds = 0;
  double launches = 1;
};

class KernelTimer {
 public:
  KernelTimer(const CostModel& costs, const FrameworkConstants& framework)
      : costs_(costs),
        device_(costs.cluster().constants.device),
        kernels_(costs.cluster().constants.kernels),
        framework_(framework) {}

  // The output is cut into tiles, and each multiprocessor works through one tile at a time.
  KernelWork operator()(const Matmul& matmul) const {
    const auto m = static_cast<double>(matmul.m);
    const auto n = static_cast<double>(matmul.n);
    const auto k = static_cast<double>(matmul.k);
    const auto batch = static_cast<double>(matmul.batch);
    if (m * n * k * batch == 0) return {};
    const auto width = static_cast<double>(bytes_of(matmul.dtype));

    const double outputs = batch * padded(m) * padded(n);
    const double idle_outputs =
        kernels_.matmul_tail * (costs_.cluster().device.multiprocessors - 1) * device_.tile * device_.tile;
    // With few tiles, the library splits the inner dimension to keep the multiprocessors busy.
    const double flops = 2 * (outputs + std::min(idle_outputs, outputs)) * (k + kernels_.matmul_ramp);
    double rate = sustained_flops(matmul.dtype) * kernels_.matmul_efficiency;
    if (width == 1) rate *= kernels_.fp8_efficiency;
    if (width <= 2 && (matmul.n % 8 != 0 || matmul.k % 8 != 0)) rate *= kernels_.unaligned_efficiency;

    const double bytes = batch * ((m + n) * k * width + m * n * std::max(width, 2.0));
    return {roofline(flops / rate, bytes / streaming_rate())};
  }

  // Forward makes two GEMMs for each visible pair. Backward repeats the first and adds four.
  KernelWork operator()(const Attention& attention) const {
    const double rows = static_cast<double>(attention.heads) * static_cast<double>(attention.queries);
    const auto keys = static_cast<double>(attention.keys);
    const auto qk = static_cast<double>(round_up(attention.qk_dim, 32));
    const auto v = static_cast<double>(round_up(attention.v_dim, 32));
    const double idle_rows = kernels_.matmul_tail * (costs_.cluster().device.multiprocessors - 1) * device_.tile;
    const double pairs = (rows + std::min(idle_rows, rows)) * (keys * attention.visible + kernels_.attention_ramp);
    const double depth =
        attention.backward ? 3 * qk + 2 * v + 5 * kernels_.softmax_width : qk + v + 2 * kernels_.softmax_width;

    double efficiency =
        std::lerp(kernels_.portable_attention_efficiency, kernels_.attention_efficiency, framework_.tuned_attention);
    if (attention.backward) efficiency *= kernels_.attention_backward_efficiency;
    const double bytes = (rows + static_cast<double>(attention.heads) * keys) * (qk + v) *
                         static_cast<double>(bytes_of(attention.dtype)) * (attention.backward ? 2 : 1);
    return {roofline(2 * pairs * depth / (sustained_flops(attention.dtype) * efficiency), bytes / streaming_rate())};
  }

  KernelWork operator()(const ElementwiseKernel& kernel) const {
    return {static_cast<double>(kernel.bytes) / (streaming_rate() * framework_.pass_efficiency),
            static_cast<double>(kernel.launches)};
  }

  KernelWork operator()(const OptimizerKernel& kernel) const {
    return {static_cast<double>(kernel.bytes) /
                (costs_.cluster().device.memory_gb_per_s * 1e9 * kernels_.optimizer_efficiency),
            static_cast<double>(kernel.launches)};
  }

  KernelWork operator()(const HostOperations& /*operations*/) const { return {0, 0}; }

  KernelWork operator()(const MeasuredTime& time) const { return {time.seconds, 0}; }

 private:
  /// The library has half-size tiles for edges.
  double padded(double length) const {
    const double half = device_.tile / 2;
    return std::ceil(length / half) * half;
  }

  double sustained_flops(DType dtype) const { return costs_.peak_flops(dtype) * device_.clock; }

  double streaming_rate() const { return costs_.cluster().device.memory_gb_per_s * 1e9 * kernels_.memory_efficiency; }

  double roofline(double arithmetic_s, double memory_s) const {
    return std::max(arithmetic_s, memory_s) + kernels_.roofline_blend * std::min(arithmetic_s, memory_s);
  }

  const CostModel& costs_;
  const DeviceConstants& device_;
  const KernelConstants& kernels_;
  const FrameworkConstants& framework_;
};

}  // namespace

Cost CostModel::kernel(const Kernel& kernel) const {
  const KernelWork work = std::visit(KernelTimer(*this, *framework_), kernel);
  if (std::holds_alternative<MeasuredTime>(kernel)) return {.device_s = work.seconds};
  const Constants& constants = cluster_->constants;
  double host_us = work.launches * framework_->launch_us;
  if (const auto* operations = std::get_if<HostOperations>(&kernel)) {
    host_us = static_cast<double>(operations->count) * framework_->operation_us;
  } else if (std::holds_alternative<OptimizerKernel>(kernel)) {
    // Its many launches come from one call, without the framework's work between them.
    host_us = framework_->launch_us + work.launches * constants.frameworks.front().launch_us;
  }
  const double host_s = host_us * 1e-6 * constants.device.host_slowdown * constants.device.time_scale;
  const double device_s = (work.seconds + work.launches * constants.kernels.gap_us * 1e-6) * kernel_scale_;
  if (cluster_->host_is_device) return {.device_s = host_s + device_s};
  return {.host_s = host_s, .device_s = device_s};
}

}  // namespace tutti
