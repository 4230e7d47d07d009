#include "cluster/presets.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace tutti {
namespace {

// Rates are dense and from the makers' data sheets; memory is what the driver reports; NVLink is one direction.
// clang-format off
constexpr auto device_table = std::to_array<DevicePreset>({
  //                                              TFLOP/s          memory           NVLink  node        network
  // name                  alias        family    16    FP8   FP32 GiB    GB/s  SMs GB/s    GPUs domain              Gbit/s
  {"a100-sxm-40gb",        "a100-40gb", "ampere",    312,    0, 19.5,  39.4, 1555, 108, 300, 8,  8, "infiniband", 1600},
  {"a100-sxm-80gb",        "a100",      "ampere",    312,    0, 19.5,  79.2, 2039, 108, 300, 8,  8, "infiniband", 1600},
  {"a800-sxm-80gb",        "a800",      "ampere",    312,    0, 19.5,  79.2, 2039, 108, 200, 8,  8, "infiniband",  800},
  {"h100-sxm-80gb",        "h100",      "hopper",    989, 1979,   67,  79.2, 3350, 132, 450, 8,  8, "infiniband", 3200},
  {"h800-sxm-80gb",        "h800",      "hopper",    989, 1979,   67,  79.2, 3350, 132, 200, 8,  8, "infiniband", 3200},
  {"h100-96gb-hbm2e-500w", "h100-500w", "hopper",    989, 1979,   67,  95.0, 2400, 132, 450, 8,  8, "roce",       3200},
  {"h200-sxm-141gb",       "h200",      "hopper",    989, 1979,   67, 139.8, 4800, 132, 450, 8,  8, "infiniband", 3200},
  {"gh200",                "gh200",     "hopper",    989, 1979,   67,  95.0, 4000, 132, 450, 4,  4, "slingshot",   800},
  {"b200",                 "b200",      "blackwell", 2250, 4500,  75, 178.4, 7700, 148, 900, 8,  8, "infiniband", 3200},
  {"b300",                 "b300",      "blackwell", 2250, 4500,  75, 267.7, 7700, 148, 900, 8,  8, "infiniband", 6400},
  {"gb200",                "gb200",     "blackwell", 2450, 4900,  80, 184.0, 8000, 152, 900, 4, 72, "infiniband", 1600},
  {"gb300",                "gb300",     "blackwell", 2450, 4900,  80, 276.5, 8000, 152, 900, 4, 72, "infiniband", 3200},
  // One AVX2 core for each rank, talking over loopback. A stand-in until `tutti calibrate` has measured it.
  {"cpu",                  "cpu",       "cpu",       0.1,    0,  0.1,   8.0,   15,   1,  10, 1,  1, "tcp",          20},
});
// clang-format on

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

void apply_values(const std::vector<ResolvedValue>& values, const DevicePreset& device, const NetworkPreset& network,
                  Constants& constants) {
  for (const ResolvedValue& value : values) {
    if (in_scope(value.scope, device, network)) value.constant->in(constants) = value.value;
  }
}

}  // namespace

std::span<const DevicePreset> device_presets() { return device_table; }

const DevicePreset* find_device_preset(std::string_view name) {
  const std::string key = lower(name);
  for (const DevicePreset& device : device_table) {
    if (device.name == key || device.alias == key) return &device;
  }
  return nullptr;
}

const DevicePreset* recognise_device(std::string_view driver_name) {
  const std::string name = replace_all(lower(driver_name), "-", " ");
  const std::vector<std::string_view> words = split_words(name);
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  if (has("pcie") || has("nvl")) return nullptr;
  if (has("a100") && has("40gb")) return find_device_preset("a100-40gb");
  for (const DevicePreset& device : device_table) {
    if (has(device.alias)) return &device;
  }
  return nullptr;
}

bool in_scope(std::string_view scope, const DevicePreset& device, const NetworkPreset& network) {
  return scope.empty() || scope == device.family || scope == device.name || scope == network.name;
}

Constants unfitted_constants(const DevicePreset& device, const NetworkPreset& network) {
  static const std::vector<ResolvedValue> stated = resolve_values(stated_table);
  Constants constants = prior_constants();
  constants.device.peak_tflops = device.peak_tflops;
  constants.device.fp8_tflops = device.fp8_tflops;
  constants.device.fp32_tflops = device.fp32_tflops;
  constants.device.memory_gib = device.memory_gib;
  constants.device.memory_gb_per_s = device.memory_gb_per_s;
  constants.device.multiprocessors = device.multiprocessors;
  set_preset_links(device, network, constants);
  apply_values(stated, device, network, constants);
  return constants;
}

Constants preset_constants(const DevicePreset& device, const NetworkPreset& network) {
  static const std::vector<ResolvedValue> fitted = resolve_values(fitted_values());
  Constants constants = unfitted_constants(device, network);
  // The fit saw GPUs only.
  if (device.family != "cpu") apply_values(fitted, device, network, constants);
  return constants;
}

}  // namespace tutti
