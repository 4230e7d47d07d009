// What the refit may move, and how far. A constant moves everywhere by its first spread, and for each family of
// devices, network or framework on its own by the second.

#include "refit.hpp"

namespace tutti::refit {
namespace {

struct Freedom {
  std::string_view key;
  double shared = 0;
  double own = 0;
};

constexpr std::array<std::string_view, 3> measured_families{"ampere", "hopper", "blackwell"};

void add_for_families(std::initializer_list<Freedom> freedoms, std::vector<Unknown>& unknowns) {
  for (const auto& [key, shared, own] : freedoms) {
    if (shared > 0) unknowns.push_back({std::string(key), shared});
    if (own == 0) continue;
    for (const std::string_view family : measured_families)
      unknowns.push_back({std::string(key), own, std::string(family)});
  }
}

void add_for_frameworks(std::initializer_list<Freedom> freedoms, std::vector<Unknown>& unknowns) {
  for (const auto& [name, shared, own] : freedoms) {
    if (shared > 0) unknowns.push_back({"*." + std::string(name), shared});
    if (own == 0) continue;
    for (const std::string_view framework : std::span(costed_frameworks).subspan(1)) {
      unknowns.push_back({std::string(framework) + "." + std::string(name), own});
    }
  }
}

}  // namespace

std::vector<Unknown> step_unknowns() {
  std::vector<Unknown> unknowns;
  add_for_families({{"device.host_slowdown", 0, 0.2},
                    {"kernels.gap_us", 0.4},
                    {"kernels.memory_efficiency", 0.05, 0.03},
                    {"kernels.attention_backward_efficiency", 0.05, 0.05},
                    {"kernels.matmul_efficiency", 0.1, 0.06},
                    {"kernels.fp8_efficiency", 0.1, 0.06},
                    {"kernels.matmul_ramp", 0.5, 0.3},
                    {"kernels.matmul_tail", 0.3},
                    {"kernels.roofline_blend", 0.4},
                    {"kernels.attention_efficiency", 0.1, 0.1},
                    {"kernels.portable_attention_efficiency", 0.1, 0.1},
                    {"kernels.attention_ramp", 0.4},
                    {"kernels.softmax_width", 0.4},
                    {"kernels.optimizer_efficiency", 0.2},
                    {"kernels.overlap_slowdown", 0.5}},
                   unknowns);
  add_for_frameworks({{"launch_us", 0.5, 0.2},
                      {"call_us", 0.5},
                      {"step_ms", 0.5, 0.3},
                      {"straggler_share", 0.5, 0.4},
                      {"overlap_share", 0, 0.3},
                      {"nvlink_share", 0.1, 0.05},
                      {"skew_us", 0.7},
                      {"network_share", 0.05, 0.03},
                      {"pass_efficiency", 0.2, 0.1}},
                     unknowns);
  for (const DeviceSpec& device : device_presets())
    unknowns.push_back({"device.clock", 0.025, std::string(device.name)});
  return unknowns;
}

}  // namespace tutti::refit
