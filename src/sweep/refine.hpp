#pragma once

#include "plan/calibration.hpp"
#include "plan/search.hpp"
#include "sweep/results.hpp"

namespace tutti::sweep {

/// Fits the cluster to the results: its links to benchmarks and to replays of traffic, and then the rest to training
/// steps. Warns of each time that it leaves out, and throws InputError if none is left.
std::vector<CalibrationStage> calibrate_on_results(const Settings& settings, Cluster& cluster,
                                                   std::span<const RunResult> results, Warnings& warnings);

/// The best layouts on the cluster, among which those that ran out of memory take no place.
std::vector<PlannedLayout> best_after_results(const Settings& settings, const Cluster& cluster,
                                              std::span<const RunResult> results, SearchSettings search,
                                              Warnings& warnings);

}  // namespace tutti::sweep
