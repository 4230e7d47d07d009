#pragma once

#include <string>
#include <vector>

#include "plan/calibration_fit.hpp"
#include "report/table.hpp"

// The first layer of the refit: the kernels' constants, from kernels timed alone.

namespace tutti::refit {

struct KernelFit {
  std::vector<Adjustment> adjustments;  ///< One for each kind of kernel.
  std::string source;                   ///< The text of src/cluster/fitted_kernels.cpp.

  /// Replaces all of the cluster's constants: those of kernels by this fit's, as scaled from `reference`, and the
  /// others by their stated values.
  void apply_to(Cluster& cluster, const DeviceSpec& reference) const;
};

/// Prints the constants and the errors. With `leave_out`, also those on shapes and devices that a fit did not see.
KernelFit refit_kernels(const std::string& path, bool leave_out, Table& errors, Warnings& warnings);

}  // namespace tutti::refit
