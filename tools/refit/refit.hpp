#pragma once

#include <map>
#include <string>
#include <vector>

#include "cluster/presets.hpp"
#include "estimates.hpp"
#include "plan/run_calibration.hpp"

// Refits the presets' constants to tables of measurements. scripts/refit runs it.

namespace tutti::refit {

struct Sample {
  std::string id;
  std::string job;     ///< Equal for repeats.
  std::string source;  ///< Who measured it. Every source counts the same, however many rows it has.
  std::string stack;   ///< The software. With the source and the device, it tells clusters apart.
  Observation observation;
  bool scored = true;
};

std::vector<Unknown> step_unknowns();

/// The text of src/cluster/fitted.cpp.
std::string fitted_source(std::span<const Estimate> estimates, const std::map<std::string, int>& trait_sources,
                          MeasuredError unit, MeasuredError calibrated);

}  // namespace tutti::refit
