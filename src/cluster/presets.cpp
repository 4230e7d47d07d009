#include "cluster/presets.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace tutti {
namespace {

constexpr auto stated_table = std::to_array<ScopedValue>({
    // A benchmark or a trace has no framework's work around its calls.
    {"", "bare.launch_us", 5},
    {"", "bare.operation_us", 0},
    {"", "bare.call_us", 5},
    {"", "bare.step_ms", 0},
    {"", "bare.straggler_share", 0},
    {"", "bare.skew_us", 0},
    {"", "bare.nvlink_share", 1},
    {"", "bare.network_share", 1},
    {"", "bare.pass_efficiency", 1},
    {"", "bare.tuned_attention", 1},
    // Transformer Engine calls cuDNN's attention.
    {"", "megatron.tuned_attention", 1},
    // Each generation is held further below its peak by its power limit.
    {"hopper", "kernels.matmul_efficiency", 0.72},
    {"blackwell", "kernels.matmul_efficiency", 0.62},
    // Power limits of 500 W against 700, and of 1,100 W and 1,400 W against 1,000 W and 1,200 W.
    {"h100-96gb-hbm2e-500w", "device.clock", 0.85},
    {"b300", "device.clock", 1.05},
    {"gb300", "device.clock", 1.08},
    // Blackwell Ultra has twice the units for exponentials.
    {"b300", "kernels.softmax_width", 12},
    {"gb300", "kernels.softmax_width", 12},
    // FlashAttention-2 reaches 35% of an H100's peak, by the FlashAttention-3 paper. Blackwell's tensor cores run
    // Ampere's instructions no faster.
    {"hopper", "kernels.portable_attention_efficiency", 0.45},
    {"blackwell", "kernels.portable_attention_efficiency", 0.22},
    {"cpu", "device.tile", 8},
    {"cpu", "device.reserved_gib", 0.5},
    {"cpu", "kernels.matmul_ramp", 16},
    {"cpu", "kernels.overlap_slowdown", 0.05},
    // A job's sockets are those of a benchmark, and what they take from its core is the line above.
    {"cpu", "megatron.network_share", 1},
    {"cpu", "deepspeed.network_share", 1},
    {"cpu", "fsdp2.network_share", 1},
    {"cpu", "ddp.network_share", 1},
    {"cpu", "nanotron.network_share", 1},
});

struct ResolvedValue {
  std::string_view scope;
  const Constant* constant;
  double value;
};

std::vector<ResolvedValue> resolve_values(std::span<const ScopedValue> values) {
  std::vector<ResolvedValue> resolved;
  for (const ScopedValue& value : values) resolved.push_back({value.scope, &constant_named(value.key), value.value});
  return resolved;
}

void apply_values(const std::vector<ResolvedValue>& values, const DeviceSpec& device, const NetworkPreset& network,
                  Constants& constants) {
  for (const ResolvedValue& value : values) {
    if (in_scope(value.scope, device, network)) value.constant->in(constants) = value.value;
  }
}

}  // namespace

std::span<const std::string_view> kernel_timed_devices() {
  static constexpr std::array<std::string_view, 9> names{"a100-pcie-80gb", "a100-sxm-80gb", "b200",
                                                         "gb200",          "h100-sxm-80gb", "h200-sxm-141gb",
                                                         "l40s",           "mi300x",        "mi355x"};
  return names;
}

bool has_timed_kernels(const DeviceSpec& device) { return std::ranges::count(kernel_timed_devices(), device.name) > 0; }

bool in_scope(std::string_view scope, const DeviceSpec& device, const NetworkPreset& network) {
  return scope.empty() || scope == device.family || scope == device.name || scope == network.name;
}

Constants unfitted_constants(const DeviceSpec& device, const NetworkPreset& network) {
  static const std::vector<ResolvedValue> stated = resolve_values(stated_table);
  Constants constants = prior_constants();
  set_preset_links(device, network, constants);
  apply_values(stated, device, network, constants);
  return constants;
}

Constants preset_constants(const DeviceSpec& device, const NetworkPreset& network) {
  static const std::vector<ResolvedValue> fitted = resolve_values(fitted_values());
  Constants constants = unfitted_constants(device, network);
  // The fit saw GPUs only.
  if (device.family != "cpu") apply_values(fitted, device, network, constants);
  return constants;
}

}  // namespace tutti
