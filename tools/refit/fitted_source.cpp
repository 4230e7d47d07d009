#include <fmt/core.h>

#include "refit.hpp"

namespace tutti::refit {

std::string fitted_source(std::span<const Estimate> estimates, MeasuredError left_out,
                          std::span<const FamilyError> families, MeasuredError calibrated) {
  std::string lines;
  for (const Estimate& estimate : estimates) {
    lines += fmt::format("    {{\"{}\", \"{}\", {:.3g}}},\n", estimate.scope, estimate.key, estimate.value);
  }
  std::string family_lines;
  for (const auto& [family, error] : families) {
    family_lines +=
        fmt::format("    {{\"{}\", {{.median = {:.3f}, .p90 = {:.3f}}}}},\n", family, error.median, error.p90);
  }
  return fmt::format(R"(// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {{
namespace {{

constexpr ScopedValue fitted_table[] = {{
{}}};

constexpr FamilyError family_table[] = {{
{}}};

}}  // namespace

std::span<const ScopedValue> fitted_values() {{ return fitted_table; }}

MeasuredError left_out_error() {{ return {{.median = {:.3f}, .p90 = {:.3f}}}; }}
std::span<const FamilyError> family_errors() {{ return family_table; }}
MeasuredError calibrated_error() {{ return {{.median = {:.3f}, .p90 = {:.3f}}}; }}

}}  // namespace tutti
)",
                     lines, family_lines, left_out.median, left_out.p90, calibrated.median, calibrated.p90);
}

}  // namespace tutti::refit
