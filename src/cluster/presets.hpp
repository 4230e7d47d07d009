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
/// Whether whole steps were fitted to the preset of its name.
bool has_fitted_steps(const DeviceSpec& device);

/// Whose kernel constants a GPU takes: its relative's, or else those of its family's usual one.
const DeviceSpec& kernel_reference(const DeviceSpec& device);

/// What scripts/refit found for the kernels of a device that was timed.
void set_fitted_kernels(const DeviceSpec& device, Constants& constants);
/// Makes the kernel constants of `reference` those of `device`, by their data sheets.
void scale_kernels(const DeviceSpec& reference, const DeviceSpec& device, Constants& constants);

/// What scripts/refit found in whole steps. Later values win.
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

/// What scripts/refit found in measurements of serving.
std::span<const ScopedValue> fitted_serving_values();

struct ServingErrors {
  MeasuredError ttft;
  MeasuredError tpot;
  MeasuredError throughput;
};
/// On sources that were left out of the fit.
ServingErrors serving_errors();

bool in_scope(std::string_view scope, const DeviceSpec& device);
bool in_scope(std::string_view scope, const DeviceSpec& device, const NetworkPreset& network);

/// Before any fit: priors, and what is known of the device's architecture.
Constants stated_constants(const DeviceSpec& device);
/// With the kernels and the links as fitted, but nothing from whole steps.
Constants unfitted_constants(const DeviceSpec& device, const NetworkPreset& network);
Constants preset_constants(const DeviceSpec& device, const NetworkPreset& network);

}  // namespace tutti
