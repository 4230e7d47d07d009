#include "results/sweep.hpp"

namespace tutti::sweep {
namespace {

double gpu_hours_per_s(const NewRun& run) { return static_cast<double>(run.allocation.held_gpus) / 3600; }

// A rate is the job's tokens or operations over a time, so it follows from the prediction's.
std::optional<double> measured_rate(const RunResult& run, std::optional<double> predicted) {
  if (run.measured != Measured::training || !predicted || !run.predicted.step_time_s) return std::nullopt;
  return *predicted * *run.predicted.step_time_s / run.step_time_s;
}

}  // namespace

double AddedRuns::gpu_hours() const {
  double hours = 0;
  for (const NewRun& run : runs) hours += gpu_hours_per_s(run) * run.steps_s;
  return hours;
}

double AddedRuns::most_gpu_hours() const {
  double hours = 0;
  for (const NewRun& run : runs) hours += gpu_hours_per_s(run) * static_cast<double>(run.allocation.time_limit_s);
  return hours;
}

std::optional<double> RunResult::tokens_per_s_per_gpu() const {
  return measured_rate(*this, predicted.tokens_per_s_per_gpu);
}
std::optional<double> RunResult::mfu() const { return measured_rate(*this, predicted.mfu); }

}  // namespace tutti::sweep
