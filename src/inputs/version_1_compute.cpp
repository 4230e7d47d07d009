#include "inputs/version_1_compute.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "cluster/cost.hpp"
#include "inputs/device_file.hpp"

// Version 1 had fewer constants for kernels. Its formulas are today's with some terms switched off, so a file's
// constants map onto today's exactly, and its kernels take the times that they took.

namespace tutti {
namespace {

struct Version1Kernels {
  double clock;
  double gap_us;
  double matmul_efficiency;
  double fp8_efficiency;
  double matmul_ramp;
  double matmul_tail;
  double unaligned_efficiency;
  double roofline_blend;
  double attention_efficiency;
  double portable_attention_efficiency;
  double attention_backward_efficiency;
  double attention_ramp;
  double softmax_width;
  double memory_efficiency;
};

struct Version1Constant {
  std::string_view key;
  double Version1Kernels::* member;
  double least;
  double most;
  std::array<double, 4> presets;  ///< Of Ampere, Hopper, Blackwell and a CPU, for a file that gives only some.
};

using V1 = Version1Kernels;
constexpr auto version_1_constants = std::to_array<Version1Constant>({
    {"device.clock", &V1::clock, 0.3, 2, {1, 1, 0.878, 1}},
    {"kernels.gap_us", &V1::gap_us, 0, 1000, {1.63, 1.63, 1.63, 3}},
    {"kernels.matmul_efficiency", &V1::matmul_efficiency, 0.05, 1, {0.757, 0.709, 0.543, 0.8}},
    {"kernels.fp8_efficiency", &V1::fp8_efficiency, 0.3, 1, {0.956, 0.951, 0.971, 0.9}},
    {"kernels.matmul_ramp", &V1::matmul_ramp, 0, 2048, {105, 106, 111, 16}},
    {"kernels.matmul_tail", &V1::matmul_tail, 0, 1, {0.301, 0.301, 0.301, 0.5}},
    {"kernels.unaligned_efficiency", &V1::unaligned_efficiency, 0.05, 1, {0.4, 0.4, 0.4, 0.4}},
    {"kernels.roofline_blend", &V1::roofline_blend, 0, 1, {0.157, 0.157, 0.157, 0.3}},
    {"kernels.attention_efficiency", &V1::attention_efficiency, 0.02, 1, {0.698, 0.75, 0.64, 0.7}},
    {"kernels.portable_attention_efficiency", &V1::portable_attention_efficiency, 0.02, 1, {0.432, 0.292, 0.172, 0.7}},
    {"kernels.attention_backward_efficiency", &V1::attention_backward_efficiency, 0.3, 1.2, {0.822, 0.835, 0.82, 0.85}},
    {"kernels.attention_ramp", &V1::attention_ramp, 0, 2048, {179, 179, 179, 128}},
    {"kernels.softmax_width", &V1::softmax_width, 0, 256, {19.9, 19.9, 19.9, 24}},
    {"kernels.memory_efficiency", &V1::memory_efficiency, 0.05, 1, {0.877, 0.876, 0.877, 0.8}},
});

constexpr auto version_1_clocks = std::to_array<std::pair<std::string_view, double>>({{"a100-sxm-80gb", 0.992},
                                                                                      {"h100-sxm-80gb", 0.955},
                                                                                      {"h100-96gb-hbm2e-500w", 0.872},
                                                                                      {"h200-sxm-141gb", 1.02},
                                                                                      {"b300", 1.05},
                                                                                      {"gb200", 1.02},
                                                                                      {"gb300", 1.16}});

/// The constants of the section `device` that are now a device's own figures.
constexpr std::array<std::string_view, 6> version_1_figures{"peak_tflops", "fp8_tflops",      "fp32_tflops",
                                                            "memory_gib",  "memory_gb_per_s", "multiprocessors"};

Version1Kernels version_1_preset(const DeviceSpec& device) {
  const std::size_t column = device.is_cpu() ? 3 : device.family == "blackwell" ? 2 : device.family == "hopper" ? 1 : 0;
  Version1Kernels old{};
  for (const Version1Constant& constant : version_1_constants) old.*constant.member = constant.presets[column];
  for (const auto& [name, clock] : version_1_clocks) {
    if (name == device.name) old.clock = clock;
  }
  if (device.name == "b300" || device.name == "gb300") old.softmax_width /= 2;
  return old;
}

void set_version_1_kernels(const Version1Kernels& old, Constants& constants) {
  constants.device.sustained_rate = old.clock;
  constants.device.sustained_fp8_rate = constants.device.sustained_pass_rate = 1;
  constants.device.sustained_width = constants.device.retry_slowdown = 0;
  constants.kernels.gap_us = old.gap_us;
  constants.kernels.memory_efficiency = old.memory_efficiency;
  constants.gemm = {.launch_us = old.gap_us,
                    .efficiency = old.matmul_efficiency,
                    .ramp = old.matmul_ramp,
                    .accumulate_ramp = 1,
                    .tail = old.matmul_tail,
                    .most_idle = 1,
                    .grouped_efficiency = 1,
                    .unaligned_efficiency = old.unaligned_efficiency,
                    .memory_efficiency = old.memory_efficiency,
                    .cache_share = constants.gemm.cache_share,
                    .blend = old.roofline_blend};
  constants.fp8.efficiency = old.fp8_efficiency;
  constants.fp8.ramp = 1;
  const AttentionConstants preset = constants.attention;
  constants.attention = {.launch_us = old.gap_us,
                         .efficiency = old.attention_efficiency,
                         .ramp = old.attention_ramp,
                         .unmasked_ramp = 1,
                         .tail = old.matmul_tail,
                         .softmax_width = 2 * old.softmax_width,
                         .softmax_blend = 1,
                         .wide_efficiency = 1,
                         .blend = old.roofline_blend,
                         .backward_launch = 1,
                         .backward_efficiency = old.attention_backward_efficiency,
                         .backward_ramp = 1,
                         .backward_softmax_width = 5 * old.softmax_width,
                         .backward_wide_efficiency = 1,
                         .flash2_efficiency = old.portable_attention_efficiency / old.attention_efficiency,
                         .flash2_backward_efficiency = 1,
                         .flash2_softmax = old.attention_efficiency / old.portable_attention_efficiency,
                         .fp8_softmax = preset.fp8_softmax,
                         .mxfp8_softmax = preset.mxfp8_softmax,
                         .prefill_efficiency = preset.prefill_efficiency,
                         .prefill_ramp = preset.prefill_ramp,
                         .cache_write = preset.cache_write};
}

double version_1_number(const Value& value, const std::string& key, double least, double most) {
  const double number = value.as_number(key);
  if (!(number >= least && number <= most)) fail("{} {}: must be from {:g} to {:g}", key, number, least, most);
  return number;
}

void warn_of_tuned_attention(std::string_view framework, double tuned, std::string_view source, Warnings& warnings) {
  if (tuned == (usual_attention_of(framework) == AttentionLibrary::flash2 ? 0 : 1)) return;
  warnings.add(
      fmt::format("{}: {}.tuned_attention {:g} is ignored, since the job now says that: give "
                  "--attention-kernel {}",
                  source, framework, tuned, tuned < 0.5 ? "flash2" : "cudnn"));
}

}  // namespace

void migrate_compute_constants(const Value& constants, std::string_view source, Cluster& cluster, Warnings& warnings) {
  Value device = device_keys(cluster.device);
  Version1Kernels old = version_1_preset(cluster.device);
  std::vector<std::pair<const Constant*, double>> unchanged;
  bool sets_kernels = false;
  const auto read = [&](const std::string& section, const std::string& name, const Value& value) {
    const std::string key = section + '.' + name;
    const auto* known = std::ranges::find(version_1_constants, key, &Version1Constant::key);
    if (known != version_1_constants.end()) {
      old.*known->member = version_1_number(value, key, known->least, known->most);
      sets_kernels = true;
    } else if (section == "device" && std::ranges::count(version_1_figures, name) > 0) {
      device.set(name, value);
    } else if (name == "tuned_attention" && std::ranges::count(costed_frameworks, section) > 0) {
      warn_of_tuned_attention(section, version_1_number(value, key, 0, 1), source, warnings);
    } else {
      const Constant& constant = constant_named(key);
      unchanged.emplace_back(&constant, version_1_number(value, key, constant.least, constant.most));
    }
  };
  for (const auto& [section, values] : constants.as_object(fmt::format("{}: constants", source))) {
    if (section == "nvlink" || section == "network") continue;
    for (const auto& [name, value] : values.as_object(fmt::format("{}: constants.{}", source, section))) {
      try {
        read(section, name, value);
      } catch (const InputError& error) {
        fail("{}: {}", source, error.what());
      }
    }
  }
  cluster.device = read_device(device, fmt::format("{}: constants.device", source));
  if (sets_kernels) set_version_1_kernels(old, cluster.constants);
  for (const auto& [constant, value] : unchanged) constant->in(cluster.constants) = value;
}

}  // namespace tutti
