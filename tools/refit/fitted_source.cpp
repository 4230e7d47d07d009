#include <fmt/core.h>

#include "refit.hpp"

namespace tutti::refit {

std::string fitted_source(std::span<const Estimate> estimates, const std::map<std::string, int>& trait_sources,
                          MeasuredError unit, MeasuredError calibrated) {
  std::string lines;
  for (const Estimate& estimate : estimates) {
    lines += fmt::format("    {{\"{}\", \"{}\", {:.3g}}},\n", estimate.scope, estimate.key, estimate.value);
  }
  std::string trait_lines;
  for (const auto& [trait, sources] : trait_sources)
    trait_lines += fmt::format("    {{\"{}\", {}}},\n", trait, sources);
  return fmt::format(R"(// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {{
namespace {{

constexpr ScopedValue fitted_table[] = {{
{}}};

constexpr TraitSources trait_table[] = {{
{}}};

}}  // namespace

std::span<const ScopedValue> fitted_values() {{ return fitted_table; }}

std::span<const TraitSources> fitted_traits() {{ return trait_table; }}
MeasuredError unit_error() {{ return {{.median = {:.3f}, .p90 = {:.3f}}}; }}
MeasuredError calibrated_error() {{ return {{.median = {:.3f}, .p90 = {:.3f}}}; }}

}}  // namespace tutti
)",
                     lines, trait_lines, unit.median, unit.p90, calibrated.median, calibrated.p90);
}

}  // namespace tutti::refit
