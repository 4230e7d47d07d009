#pragma once

#include <optional>
#include <string>

#include "cluster/cluster.hpp"
#include "cluster/presets.hpp"

namespace tutti {

/// How `Cluster::calibrated_on` begins to say that the device's own kernels were timed.
inline constexpr std::string_view calibrated_on_profile = "a device profile";

/// How much a job's error exceeds `unit_error`, from the sources that have each of its traits.
double error_factor(std::span<const int> sources);

/// How far real step times lie from predicted ones for jobs with these traits. Nothing for CPUs, since the runs were on
/// GPUs.
std::optional<MeasuredError> expected_error(const Cluster& cluster, const Traits& traits);

/// Those that neither a published run nor one of the cluster's own had.
Traits unmeasured_traits(const Cluster& cluster, const Traits& traits);

/// Whether neither kernels nor steps of its GPU were fitted, by the refit or by `tutti calibrate`.
bool rests_on_data_sheet(const Cluster& cluster);

/// The error in a sentence or two, which say what it rests on.
std::string error_estimate_text(const Cluster& cluster, const Traits& traits);

}  // namespace tutti
