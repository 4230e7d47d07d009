#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cluster/constants.hpp"
#include "cluster/device_spec.hpp"
#include "cluster/link_presets.hpp"

namespace tutti {

/// The presets whose own kernels were timed.
std::span<const std::string_view> kernel_timed_devices();
bool has_timed_kernels(const DeviceSpec& device);

/// What scripts/refit found. Later values win.
std::span<const ScopedValue> fitted_values();

/// Fractions of the step time.
struct MeasuredError {
  double median = 0;
  double p90 = 0;
};

struct FamilyError {
  std::string_view family;
  MeasuredError error;
};

/// On sources that were left out of the fit.
MeasuredError left_out_error();
/// The same on the runs of each family of devices.
std::span<const FamilyError> family_errors();
inline constexpr int calibrated_error_runs = 6;
/// On a cluster's other runs, after calibrating on that many.
MeasuredError calibrated_error();

bool in_scope(std::string_view scope, const DeviceSpec& device, const NetworkPreset& network);

/// Priors, stated values and the data sheet, with the links as fitted.
Constants unfitted_constants(const DeviceSpec& device, const NetworkPreset& network);
Constants preset_constants(const DeviceSpec& device, const NetworkPreset& network);

}  // namespace tutti
