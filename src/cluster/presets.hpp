#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cluster/constants.hpp"
#include "cluster/link_presets.hpp"

namespace tutti {

/// A device as its maker states it, and the node that it is usually sold in.
struct DevicePreset {
  std::string_view name;
  std::string_view alias;   ///< Also the name of a cluster of such nodes.
  std::string_view family;  ///< Devices of one family share their fitted constants.
  double peak_tflops = 0;
  double fp8_tflops = 0;
  double fp32_tflops = 0;
  double memory_gib = 0;
  double memory_gb_per_s = 0;
  double multiprocessors = 0;
  double nvlink_gb_per_s = 0;
  int gpus_per_node = 8;
  int nvlink_domain = 8;
  std::string_view network = "infiniband";
  double network_gbps = 0;
};

std::span<const DevicePreset> device_presets();
const DevicePreset* find_device_preset(std::string_view name);
/// The preset of a device as its driver names it: "NVIDIA H100 80GB HBM3". Null if there is none, as for PCIe cards.
const DevicePreset* recognise_device(std::string_view driver_name);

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

bool in_scope(std::string_view scope, const DevicePreset& device, const NetworkPreset& network);

/// Priors, stated values and the data sheet, with the links as fitted.
Constants unfitted_constants(const DevicePreset& device, const NetworkPreset& network);
Constants preset_constants(const DevicePreset& device, const NetworkPreset& network);

}  // namespace tutti
