#pragma once

#include <optional>
#include <string>

#include "cluster/cluster.hpp"
#include "cluster/presets.hpp"

namespace tutti {

/// How far real step times lay from predicted ones on clusters like this one. Nothing for CPUs, since the runs were on
/// GPUs, or for a user's own device until it is calibrated.
std::optional<MeasuredError> expected_error(const Cluster& cluster);

/// The same as a sentence, which says what the cluster was calibrated on.
std::string error_estimate_text(const Cluster& cluster);

}  // namespace tutti
