#include "cluster/presets.hpp"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

// A benchmark or a trace has no framework's work around its calls.
constexpr FrameworkConstants bare_constants{
    .launch_us = 5, .call_us = 5, .nvlink_share = 1, .network_share = 1, .overlap_share = 1, .pass_efficiency = 1};

/// A core's kernels start at once and keep their clock, and its attention is plain GEMMs around a softmax.
void set_cpu_constants(Constants& constants) {
  constants.device.tile = 8;
  constants.device.reserved_gib = 0.5;
  constants.kernels.gap_us = 3;
  constants.kernels.memory_efficiency = constants.gemm.memory_efficiency = 0.8;
  constants.kernels.optimizer_efficiency = 0.7;
  constants.kernels.overlap_slowdown = 0.05;
  GemmConstants& gemm = constants.gemm;
  gemm.launch_us = 3;
  gemm.latency_us = gemm.throttle = gemm.padding = 0;
  gemm.efficiency = 0.8;
  gemm.ramp = 16;
  gemm.accumulate_ramp = gemm.grouped_efficiency = 1;
  AttentionConstants& attention = constants.attention;
  attention.launch_us = 3;
  attention.efficiency = 0.7;
  attention.throttle = 0;
  attention.ramp = 128;
  attention.softmax_width = 48;
  attention.backward_softmax_width = 120;
  attention.softmax_blend = 1;
  // A job's sockets are those of a benchmark, and what they take from its core is `overlap_slowdown`.
  for (FrameworkConstants& framework : constants.frameworks) {
    framework.network_share = 1;
    framework.congestion = 0;
    if (framework.operation_us > 0) framework.launch_us = framework.operation_us;  // An operation launches nothing.
  }
  constants.device.retry_slowdown = constants.device.sustained_width = 0;
}

struct ResolvedValue {
  std::string_view scope;
  const Constant* constant;
  double value;
};

std::vector<ResolvedValue> resolve_values(std::span<const ScopedValue> values) {
  std::vector<ResolvedValue> resolved;
  for (const ScopedValue& value : values) {
    for (const Constant* constant : constants_matching(value.key))
      resolved.push_back({value.scope, constant, value.value});
  }
  return resolved;
}

/// How much more of its peak the device holds. Dynamic power goes with the cube of the clock, so under its power limit
/// that goes with the cube root of its watts for each FLOP/s of peak.
double clock_over(const DeviceSpec& reference, const DeviceSpec& device, double multiprocessor_ratio) {
  if (device.power_w == 0) return 1;
  const double watts_ratio = device.power_w / reference.power_w * reference.multiprocessors / device.multiprocessors;
  // The same multiprocessor with its tensor cores held to a fraction of their rate, as in consumer and export parts,
  // feeds and powers them as well as it did at the whole rate.
  constexpr double held_back = 0.6;
  if (device.family == reference.family && multiprocessor_ratio < held_back)
    return std::cbrt(watts_ratio) / multiprocessor_ratio;
  const double clock = std::cbrt(watts_ratio / multiprocessor_ratio);
  return device.family == "volta" ? std::min(clock, 1.0) : clock;  // Its process is too old for its watts to compare.
}

/// The preset whose whole steps stand for the device's: one of the same figures under any name, if steps were fitted
/// to it, and otherwise the one whose kernels it takes.
std::string_view name_for_steps(const DeviceSpec& device) {
  DeviceSpec renamed = device;
  for (const DeviceSpec& preset : device_presets()) {
    if (preset.peak_tflops != device.peak_tflops) continue;
    renamed.name = preset.name;
    renamed.alias = preset.alias;
    if (renamed == preset && has_fitted_steps(preset)) return preset.name;
  }
  return kernel_reference(device).name;
}

/// A higher clock first ends the throttling, and then raises the rate, but not beyond what any GEMM reaches.
void scale_clock(double clock, double& efficiency, double& throttle) {
  constexpr double most_efficiency = 0.95;
  const double sustained = efficiency / (1 + throttle) * clock;
  efficiency = std::min(efficiency * clock, std::max(efficiency, most_efficiency));
  throttle = std::max(0.0, efficiency / sustained - 1);
}

}  // namespace

bool has_timed_kernels(const DeviceSpec& device) { return std::ranges::count(kernel_timed_devices(), device.name) > 0; }

bool has_fitted_steps(const DeviceSpec& device) {
  return std::ranges::count(fitted_values(), device.name, &ScopedValue::scope) > 0;
}

const DeviceSpec& kernel_reference(const DeviceSpec& device) {
  return *find_device_preset(device.relative.empty() ? family_of(device).relative : device.relative);
}

// Work that other units than the tensor cores do is counted in tensor core time, and so shrinks where a
// multiprocessor's peak is lower.
void scale_kernels(const DeviceSpec& reference, const DeviceSpec& device, Constants& constants) {
  if (device == reference) return;
  const double peak_ratio = device.peak_tflops / reference.peak_tflops;
  const double multiprocessor_ratio = peak_ratio * reference.multiprocessors / device.multiprocessors;
  const double clock = clock_over(reference, device, multiprocessor_ratio);
  scale_clock(clock, constants.gemm.efficiency, constants.gemm.throttle);
  scale_clock(clock, constants.attention.efficiency, constants.attention.throttle);
  double no_throttle = 0;
  scale_clock(clock, constants.experts.efficiency, no_throttle);

  constants.gemm.ramp *= multiprocessor_ratio;
  constants.experts.ramp *= multiprocessor_ratio;
  constants.attention.backward_softmax_width *= multiprocessor_ratio;
  // Exponentials are taken to be half of the forward softmax's time.
  constants.attention.softmax_width *= multiprocessor_ratio * (1 + reference.exponentials / device.exponentials) / 2;

  if (device.fp4_tflops > 0 && reference.fp4_tflops > 0) {
    const double fp4_ratio = device.fp4_tflops / reference.fp4_tflops / peak_ratio;
    constants.fp4.efficiency /= std::cbrt(fp4_ratio);
    constants.fp4.expert_efficiency /= std::cbrt(fp4_ratio);
    constants.fp4.ramp *= fp4_ratio;
    constants.fp4.expert_ramp *= fp4_ratio;
  }
  for (const Constant& constant : all_constants()) {
    constant.in(constants) = std::clamp(constant.of(constants), constant.least, constant.most);
  }
}

bool in_scope(std::string_view scope, const DeviceSpec& device) {
  return scope.empty() || scope == device.family || scope == device.name || scope == family_of(device).lineage;
}

bool in_scope(std::string_view scope, const DeviceSpec& device, const NetworkPreset& network) {
  return in_scope(scope, device) || scope == network.name;
}

Constants stated_constants(const DeviceSpec& device) {
  Constants constants = prior_constants();
  constants.frameworks.front() = bare_constants;
  // FlashAttention-2 reaches 35% of an H100's peak, by the FlashAttention-3 paper. Blackwell's tensor cores run
  // Ampere's instructions no faster.
  if (device.family == "hopper") constants.attention.flash2_efficiency = 0.55;
  if (device.family == "blackwell") constants.attention.flash2_efficiency = 0.3;
  // A Grace CPU's memory is about as fast as its links, and grows with the GPUs as they do.
  constexpr double fastest_pcie_gb_per_s = 128;
  if (device.host_gb_per_s > fastest_pcie_gb_per_s) {
    constants.host.memory_gb_per_s =
        constants.host.copy_efficiency * device.host_gb_per_s * static_cast<double>(device.gpus_per_node);
  }
  if (device.is_cpu()) set_cpu_constants(constants);
  return constants;
}

Constants unfitted_constants(const DeviceSpec& device, const NetworkPreset& network) {
  const DeviceSpec& reference = device.is_cpu() ? device : kernel_reference(device);
  Constants constants = stated_constants(reference);
  if (!device.is_cpu()) set_fitted_kernels(reference, constants);
  scale_kernels(reference, device, constants);
  set_preset_links(device, network, constants);
  return constants;
}

Constants preset_constants(const DeviceSpec& device, const NetworkPreset& network) {
  static const std::vector<ResolvedValue> fitted = resolve_values(fitted_values());
  Constants constants = unfitted_constants(device, network);
  if (device.is_cpu()) return constants;  // The fit saw GPUs only.
  DeviceSpec scoped = device;
  scoped.name = name_for_steps(device);
  for (const ResolvedValue& value : fitted) {
    if (in_scope(value.scope, scoped)) value.constant->in(constants) = value.value;
  }
  static const std::vector<ResolvedValue> of_serving = resolve_values(fitted_serving_values());
  for (const ResolvedValue& value : of_serving) value.constant->in(constants) = value.value;
  return constants;
}

}  // namespace tutti
