#include "cluster/error_estimate.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"

namespace tutti {
namespace {

bool has_fitted_steps(const DeviceSpec& device) {
  return std::ranges::count(fitted_values(), device.name, &ScopedValue::scope) > 0;
}

/// What the measurements behind a GPU lack. Empty if they hold its whole steps.
std::string missing_evidence(const DeviceSpec& device) {
  if (is_preset(device) && has_fitted_steps(device)) return {};
  if (is_preset(device) && has_timed_kernels(device)) return fmt::format("only single kernels of {} were fitted", device.name);
  return fmt::format("{} rests on its data sheet alone", device.name);
}

}  // namespace

std::optional<MeasuredError> expected_error(const Cluster& cluster) {
  const std::string_view family = cluster.device.family;
  if (family == "cpu") return std::nullopt;
  if (cluster.calibration_runs >= calibrated_error_runs) return calibrated_error();
  if (!is_preset(cluster.device)) return std::nullopt;
  // A family has few sources, so a better figure of its own may be luck.
  MeasuredError error = left_out_error();
  for (const FamilyError& own : family_errors()) {
    if (own.family == family) error = {std::max(error.median, own.error.median), std::max(error.p90, own.error.p90)};
  }
  return error;
}

std::string error_estimate_text(const Cluster& cluster) {
  const bool calibrated = !cluster.calibrated_on.empty();
  const std::optional<MeasuredError> error = expected_error(cluster);
  if (cluster.device.is_cpu()) {
    return calibrated ? "Calibrated. There is no general figure for the error on CPUs."
                      : "Not calibrated: this CPU's rates are stand-ins. See tutti calibrate.";
  }
  const bool on_runs = cluster.calibration_runs >= calibrated_error_runs;
  const std::string missing = on_runs ? "" : missing_evidence(cluster.device);
  const std::string state =
      !calibrated ? "Not calibrated"
      : on_runs   ? "Calibrated"
                  : fmt::format("Calibrated, on fewer than {} training runs", calibrated_error_runs);
  const std::string expect = error ? fmt::format("expect step times off by {}{} in the median",
                                                 missing.empty() ? "" : "at least ", percent(error->median))
                                   : "there is no figure for its error";
  return fmt::format("{}{}{}: {}.{}", state, missing.empty() ? "" : ", and ", missing, expect,
                     calibrated ? "" : " See tutti calibrate.");
}

}  // namespace tutti
