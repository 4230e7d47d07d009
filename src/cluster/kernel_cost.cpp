// What one kernel of a step takes. docs/cost-model.md gives the equations.

#include "cluster/cost.hpp"
#include "cluster/kernel_model.hpp"
#include "cluster/timed_kernels.hpp"

namespace tutti {
namespace {

struct KernelWork {
  double seconds = 0;
  double launches = 1;
};

class KernelTimer {
 public:
  KernelTimer(const Cluster& cluster, const FrameworkConstants& framework, AttentionLibrary usual_attention, Pace pace)
      : cluster_(cluster),
        kernels_(cluster.constants.kernels),
        framework_(framework),
        usual_attention_(usual_attention),
        pace_(pace) {}

  KernelWork operator()(const Matmul& matmul) const {
    const double halvings = bytes_of(matmul.dtype) > 4 ? 2 : 1;  // Of FP32's rate and bandwidth.
    const OperandType type = matmul.nvfp4 ? OperandType::nvfp4 : operand_type_of(matmul.dtype);
    return {halvings * matmul_seconds(cluster_, matmul, type, pace_)};
  }

  KernelWork operator()(Attention attention) const {
    require_library(cluster_.device, attention);
    if (attention.library == AttentionLibrary::unnamed) attention.library = usual_attention_;
    return {attention_seconds(cluster_, {attention, attention.heads, pace_ == Pace::served},
                              operand_type_of(attention.dtype), pace_)};
  }

  KernelWork operator()(const DecodeAttention& attention) const {
    if (attention.kv_heads == 0) return {};
    return {seconds_alone(cluster_, {attention, operand_type_of(attention.dtype)})};
  }

  KernelWork operator()(const ExpertMlp& mlp) const {
    if (mlp.gpus == 0) return {};
    return {seconds_alone(cluster_, {mlp, operand_type_of(mlp.dtype)})};
  }

  KernelWork operator()(const ElementwiseKernel& kernel) const {
    const double sustained = pace_ == Pace::sustained ? cluster_.constants.device.sustained_pass_rate : 1;
    return streamed(kernel.bytes, kernel.launches, kernels_.memory_efficiency * framework_.pass_efficiency * sustained);
  }

  KernelWork operator()(const OptimizerKernel& kernel) const {
    return streamed(kernel.bytes, kernel.launches, kernels_.optimizer_efficiency);
  }

  KernelWork operator()(const EmbeddingBag& lookup) const {
    return streamed(lookup.bytes(), 1, kernels_.memory_efficiency);
  }

  KernelWork operator()(const HostOperations& /*operations*/) const { return {0, 0}; }

  KernelWork operator()(const HostKernel& /*kernel*/) const { return {0, 0}; }

  KernelWork operator()(const MeasuredTime& time) const { return {time.seconds, 0}; }

 private:
  KernelWork streamed(auto bytes, Count launches, double efficiency) const {
    return {static_cast<double>(bytes) / (cluster_.device.memory_gb_per_s * 1e9 * efficiency) +
                static_cast<double>(launches) * kernels_.gap_us * 1e-6,
            static_cast<double>(launches)};
  }

  const Cluster& cluster_;
  const KernelConstants& kernels_;
  const FrameworkConstants& framework_;
  AttentionLibrary usual_attention_;
  Pace pace_;
};

}  // namespace

bool CostModel::is_timed(const Kernel& kernel) const {
  return cluster_->timed_kernels && cluster_->timed_kernels->seconds_of(with_library(kernel, usual_attention_));
}

Cost CostModel::kernel(const Kernel& kernel) const {
  KernelWork work = std::visit(
      KernelTimer(*cluster_, *framework_, usual_attention_, serves_ ? Pace::served : Pace::sustained), kernel);
  if (const TimedKernels* timed = cluster_->timed_kernels.get()) {
    // An elementwise kernel was timed as a plain pass over its bytes, which a framework's own kernels do not reach.
    const double efficiency = std::holds_alternative<ElementwiseKernel>(kernel) ? framework_->pass_efficiency : 1;
    if (const auto seconds = timed->seconds_of(with_library(kernel, usual_attention_)))
      work.seconds = *seconds / efficiency;
  }
  if (std::holds_alternative<MeasuredTime>(kernel)) return {.device_s = work.seconds};
  const Constants& constants = cluster_->constants;
  if (const auto* on_host = std::get_if<HostKernel>(&kernel))
    return {.device_s = static_cast<double>(on_host->bytes) / host_bytes_per_s_ * constants.device.time_scale};
  if (serves_) return engine_kernel(kernel, work.seconds * kernel_scale_);
  double host_us = work.launches * framework_->launch_us;
  if (const auto* operations = std::get_if<HostOperations>(&kernel)) {
    host_us = static_cast<double>(operations->count) * framework_->operation_us;
  } else if (work.launches > 1 && std::holds_alternative<ElementwiseKernel>(kernel) && !is_bare() &&
             !cluster_->version_1_collectives) {
    // The framework's own work comes once, and the rest are plain operations. Version 1 counted them all alike.
    host_us = framework_->launch_us + (work.launches - 1) * framework_->operation_us;
  } else if (std::holds_alternative<OptimizerKernel>(kernel)) {
    // Its many launches come from one call, without the framework's work between them.
    host_us = framework_->launch_us + work.launches * constants.frameworks.front().launch_us;
  }
  const double host_s = host_us * 1e-6 * constants.device.host_slowdown * constants.device.time_scale;
  const double device_s = work.seconds * kernel_scale_;
  if (cluster_->host_is_device) return {.device_s = host_s + device_s};
  return {.host_s = host_s, .device_s = device_s};
}

}  // namespace tutti
