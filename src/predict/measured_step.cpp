#include "predict/measured_step.hpp"

#include "predict/simulator.hpp"

namespace tutti {

SimulatedStep simulate_measured(const Workload& workload, const CallTimes& calls,
                                std::vector<TimelineEvent>* timeline) {
  const Cluster unused;
  const CostModel costs(unused, "");
  Simulator simulator(workload, costs, {.timeline = timeline, .detail = Detail::operations, .call_times = &calls});
  SimulatedStep step;
  for (const RankState& state : simulator.run_step()) {
    step.seconds = std::max(step.seconds, state.clocks.device_s);
    step.waiting_s += state.time.bubble_s / static_cast<double>(workload.programs.size());
  }
  return step;
}

}  // namespace tutti
