#include "cluster/error_estimate.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"

namespace tutti {
namespace {

/// What the measurements behind a GPU lack. Empty if they hold its whole steps.
std::string missing_evidence(const Cluster& cluster) {
  const DeviceSpec& device = cluster.device;
  if (rests_on_data_sheet(cluster)) return fmt::format("{} rests on its data sheet alone", device.name);
  if (cluster.calibration_runs > 0 || (is_preset(device) && has_fitted_steps(device))) return {};
  return fmt::format("only single kernels of {} were fitted", device.name);
}

}  // namespace

bool rests_on_data_sheet(const Cluster& cluster) {
  const DeviceSpec& device = cluster.device;
  const auto is_profile = [](std::string_view input) { return input.starts_with(calibrated_on_profile); };
  if (device.is_cpu() || cluster.calibration_runs > 0 || std::ranges::any_of(cluster.calibrated_on, is_profile))
    return false;
  return !is_preset(device) || !(has_timed_kernels(device) || has_fitted_steps(device));
}

std::optional<MeasuredError> expected_error(const Cluster& cluster) {
  const std::string_view family = cluster.device.family;
  if (family == "cpu") return std::nullopt;
  if (cluster.calibration_runs >= calibrated_error_runs) return calibrated_error();
  if (!is_preset(cluster.device)) return std::nullopt;
  // A family has few sources, so a better figure of its own may be luck.
  const auto own = std::ranges::find(family_errors(), family, &FamilyError::family);
  if (own == family_errors().end()) return std::nullopt;
  return MeasuredError{std::max(left_out_error().median, own->error.median),
                       std::max(left_out_error().p90, own->error.p90)};
}

std::string error_estimate_text(const Cluster& cluster) {
  const bool calibrated = !cluster.calibrated_on.empty();
  const std::optional<MeasuredError> error = expected_error(cluster);
  if (cluster.device.is_cpu()) {
    return calibrated ? "Calibrated. There is no general figure for the error on CPUs."
                      : "Not calibrated: this CPU's rates are stand-ins. See tutti calibrate.";
  }
  const bool on_runs = cluster.calibration_runs >= calibrated_error_runs;
  const std::string missing = missing_evidence(cluster);
  const std::string state = !calibrated ? "Not calibrated"
                            : on_runs
                                ? "Calibrated"
                                : fmt::format("Calibrated, on fewer than {} training runs", calibrated_error_runs);
  const std::string expect = error ? fmt::format("expect step times off by {}{} in the median",
                                                 missing.empty() ? "" : "at least ", percent(error->median))
                                   : "there is no figure for its error";
  return fmt::format("{}{}{}: {}.{}", state, missing.empty() ? "" : ", and ", missing, expect,
                     calibrated ? "" : " See tutti calibrate.");
}

}  // namespace tutti
