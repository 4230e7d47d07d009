#include <fmt/core.h>

#include <algorithm>

#include "refit.hpp"

namespace tutti::refit {
namespace {

/// A preset with its constants before and after the fit.
struct Subject {
  std::string_view name;
  std::string_view family;
  Constants unfitted;
  Constants fitted;
};

Subject subject_of(std::string_view name, std::string_view family, const DeviceSpec& device,
                   const NetworkPreset& network, std::span<const Adjustment> adjustments) {
  Cluster cluster{
      .device = device, .network_kind = std::string(network.name), .constants = unfitted_constants(device, network)};
  const Constants unfitted = cluster.constants;
  for (const Adjustment& adjustment : adjustments) adjustment.apply_to(cluster);
  return {name, family, unfitted, cluster.constants};
}

/// The fewest lines that give every subject its value: the commonest for all, then families, then single presets.
std::string lines_for(const Constant& constant, const std::vector<Subject>& subjects) {
  const auto value_of = [&](const Subject& subject) { return fmt::format("{:.3g}", constant.of(subject.fitted)); };
  const auto unmoved = [&](const Subject& subject) {
    return constant.of(subject.fitted) == constant.of(subject.unfitted);
  };
  if (std::ranges::all_of(subjects, unmoved)) return {};

  std::string lines;
  std::vector<std::string> written(subjects.size());
  const auto write = [&](std::string_view scope) {
    std::vector<std::size_t> members;
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      if (scope.empty() || scope == subjects[i].family || scope == subjects[i].name) members.push_back(i);
    }
    const auto supporters = [&](std::size_t i) {
      return std::ranges::count(members, value_of(subjects[i]), [&](std::size_t j) { return value_of(subjects[j]); });
    };
    const std::size_t commonest = std::ranges::max(members, {}, supporters);
    const std::string value = value_of(subjects[commonest]);
    if (value == written[commonest] || (scope.empty() && supporters(commonest) < std::ssize(members))) return;
    lines += fmt::format("    {{\"{}\", \"{}\", {}}},\n", scope, constant.key(), value);
    for (const std::size_t i : members) written[i] = value;
  };
  write("");
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    if (i == 0 || subjects[i].family != subjects[i - 1].family) write(subjects[i].family);
  }
  for (const Subject& subject : subjects) write(subject.name);
  return lines;
}

}  // namespace

std::string fitted_source(std::span<const Adjustment> adjustments, MeasuredError left_out,
                          std::span<const FamilyError> families, MeasuredError calibrated) {
  std::vector<Subject> devices;
  for (const DeviceSpec& device : device_presets()) {
    if (device.family != "cpu")
      devices.push_back(subject_of(device.name, device.family, device, network_presets()[0], adjustments));
  }
  std::string lines;
  for (const Constant& constant : all_constants()) lines += lines_for(constant, devices);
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
