#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cluster/constants.hpp"
#include "cluster/device_spec.hpp"
#include "cluster/link_presets.hpp"
#include "cluster/measured_error.hpp"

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

/// Of the sources of whole steps, how many have a run with that trait.
struct TraitSources {
  std::string_view trait;
  int sources = 0;
};
std::span<const TraitSources> fitted_traits();

/// On sources that were left out of the fit, over each job's `error_factor`.
MeasuredError unit_error();
/// On a cluster's other runs, after calibrating on `calibrated_error_runs`.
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
