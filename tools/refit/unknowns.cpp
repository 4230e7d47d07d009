// What the layer of whole steps may move, and how far: what no kernel or collective shows when it is timed alone. Wide
// scopes come before narrow ones.

#include "refit.hpp"

namespace tutti::refit {
namespace {

struct Freedom {
  std::string_view name;
  double shared = 0;  ///< The spread for all frameworks together.
  double own = 0;     ///< That for each on its own.
};

constexpr auto framework_freedoms = std::to_array<Freedom>({{"launch_us", 0.15, 0.2},
                                                            {"operation_us", 0.3},
                                                            {"call_us", 0.5},
                                                            {"step_ms", 0.5},
                                                            {"straggler_share", 0.5},
                                                            {"overlap_share", 0, 0.15},
                                                            {"nvlink_share", 0.1, 0.1},
                                                            {"skew_us", 0.7, 0.3},
                                                            {"network_share", 0.05},
                                                            {"congestion", 0.7}});

}  // namespace

std::vector<Unknown> step_unknowns() {
  std::vector<Unknown> unknowns{{"device.sustained_rate", 0.1},        {"device.sustained_fp8_rate", 0.15},
                                {"device.sustained_width", 1},         {"device.sustained_pass_rate", 0.1},
                                {"device.retry_slowdown", 0.7},        {"kernels.overlap_slowdown", 0.15},
                                {"kernels.optimizer_efficiency", 0.15}};
  for (const DeviceFamily& family : device_families()) {
    unknowns.push_back({"device.sustained_rate", 0.04, std::string(family.name)});
    unknowns.push_back({"device.sustained_fp8_rate", 0.08, std::string(family.name)});
  }
  for (const DeviceSpec& device : device_presets()) unknowns.push_back({"device.sustained_rate", 0.04, device.name});
  for (const auto& [name, shared, own] : framework_freedoms) {
    if (shared > 0) unknowns.push_back({"*." + std::string(name), shared});
    if (own == 0) continue;
    for (const std::string_view framework : std::span(costed_frameworks).subspan(1)) {
      unknowns.push_back({std::string(framework) + "." + std::string(name), own});
    }
  }
  return unknowns;
}

}  // namespace tutti::refit
