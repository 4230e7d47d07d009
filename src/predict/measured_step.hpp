#pragma once

#include "predict/predict.hpp"

namespace tutti {

/// What each call takes once all its members have reached it, by block and by its place in the block.
using CallTimes = std::vector<std::vector<double>>;

struct SimulatedStep {
  double seconds = 0;
  double waiting_s = 0;  ///< In calls, for the other members: the mean of the programs.
};

/// Simulates a step whose kernels are all MeasuredTime, and whose calls are collectives in its programs' own blocks,
/// so that no cluster is needed. `timeline` may be null. Throws InputError on a deadlock.
SimulatedStep simulate_measured(const Workload& workload, const CallTimes& calls, std::vector<TimelineEvent>* timeline);

}  // namespace tutti
