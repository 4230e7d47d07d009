#pragma once

#include <span>

#include "explain/measured_run.hpp"
#include "predict/measured_step.hpp"

// Each step becomes a workload with a program for each worker, and runs in the simulator of predict/.

namespace tutti::explain {

/// For each set of times, the mean over the steps.
std::vector<SimulatedStep> replay(const MeasuredRun& run, std::span<const Times> times, Warnings& warnings);

/// One step's passes, waits for data and calls, with each worker's index as its rank. The views point into the run.
std::vector<TimelineEvent> measured_timeline(const MeasuredRun& run, std::size_t step);
std::vector<TimelineEvent> replayed_timeline(const MeasuredRun& run, std::size_t step, const Times& times);

}  // namespace tutti::explain
