#include "cluster/error_estimate.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"

namespace tutti {

std::optional<MeasuredError> expected_error(const Cluster& cluster) {
  const std::string_view family = cluster.device.family;
  if (family == "cpu") return std::nullopt;
  if (cluster.calibration_runs >= calibrated_error_runs) return calibrated_error();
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
  if (!error) {
    return calibrated ? "Calibrated. There is no general figure for the error on CPUs."
                      : "Not calibrated: this CPU's rates are stand-ins. See tutti calibrate.";
  }
  const std::string expect = fmt::format("expect step times off by {} in the median.", percent(error->median));
  if (!calibrated) return fmt::format("Not calibrated: {} See tutti calibrate.", expect);
  if (cluster.calibration_runs >= calibrated_error_runs) return "Calibrated: " + expect;
  return fmt::format("Calibrated, on fewer than {} training runs: {}", calibrated_error_runs, expect);
}

}  // namespace tutti
