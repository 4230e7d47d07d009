#pragma once

#include <optional>
#include <string>

#include "cluster/cluster.hpp"
#include "cluster/presets.hpp"

namespace tutti {

/// How `Cluster::calibrated_on` begins to say that the device's own kernels were timed.
inline constexpr std::string_view calibrated_on_profile = "a device profile";

/// How far real step times lay from predicted ones on clusters like this one. Nothing for CPUs, since the runs were on
/// GPUs. Until it is calibrated, nothing for a user's own device either, or for a family without published runs.
std::optional<MeasuredError> expected_error(const Cluster& cluster);

/// Whether neither kernels nor steps of its GPU were fitted, by the refit or by `tutti calibrate`.
bool rests_on_data_sheet(const Cluster& cluster);

/// The error as a sentence, which says what the cluster was calibrated on.
std::string error_estimate_text(const Cluster& cluster);

}  // namespace tutti
