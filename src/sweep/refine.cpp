#include "sweep/refine.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "formats/calibration_inputs.hpp"
#include "formats/job_file.hpp"
#include "frameworks/framework.hpp"
#include "sweep/create.hpp"

namespace tutti::sweep {
namespace {

std::vector<Observation> observe_results(std::span<const RunResult> results, Measured kind, const Cluster& cluster) {
  std::vector<Observation> observations;
  for (const RunResult& result : results) {
    if (result.measured != kind) continue;
    Warnings told_at_creation;
    std::vector<std::string> changes;
    Workload workload = kind == Measured::traffic ? traffic_of(*result.job, cluster, changes)
                                                  : make_workload(*result.job, told_at_creation);
    Observation observation =
        observe_run(std::make_shared<const Workload>(std::move(workload)), cluster, result.step_time_s);
    // One GPU has no traffic to learn from.
    if (observation.predict_s(cluster) > 0) observations.push_back(std::move(observation));
  }
  return observations;
}

// Calls `visit(seen, unseen)` with each of up to eight slices left out, in order. A lone run is never left out.
template <typename Run, typename Visit>
void for_each_fold(std::span<const Run> runs, Visit visit) {
  const std::size_t folds = runs.size() > 1 ? std::min<std::size_t>(runs.size(), 8) : 0;
  for (std::size_t fold = 0; fold < folds; ++fold) {
    const auto first = runs.begin() + static_cast<std::ptrdiff_t>(fold * runs.size() / folds);
    const auto last = runs.begin() + static_cast<std::ptrdiff_t>((fold + 1) * runs.size() / folds);
    std::vector<Run> seen(runs.begin(), first);
    seen.insert(seen.end(), last, runs.end());
    visit(std::span<const Run>(seen), std::span<const Run>(first, last));
  }
}

// Whole benchmarks are left out, since a size is easy to predict from the sizes beside it.
CalibrationErrors calibrate_on_benchmarks(Cluster& cluster, std::span<const std::string> paths, Warnings& warnings) {
  const Cluster before = cluster;
  const auto calls_in = [&](std::span<const std::string> files, Warnings& told) {
    return place_calls(read_calibration_inputs(files, {}, told).calls, before, told);
  };
  CalibrationErrors errors = calibrate_links(cluster, calls_in(paths, warnings), before.host_is_device);
  for_each_fold(paths, [&](std::span<const std::string> seen, std::span<const std::string> unseen) {
    Warnings told_above;
    Cluster fitted = before;
    const std::vector<MeasuredCollective> calls = calls_in(seen, told_above);
    if (!calls.empty()) calibrate_links(fitted, calls, before.host_is_device);
    for (const MeasuredCollective& call : calls_in(unseen, told_above))
      errors.left_out.push_back(error_of(observe_collective(call, fitted)));
  });
  return errors;
}

// A step's traffic mixes all sizes, so only each link's rate and latency are left open.
Adjustment fit_traffic(std::span<const Observation> replays) {
  return fit_unknowns(replays, Adjustment({{"nvlink.efficiency", 0.5},
                                           {"nvlink.start_us", 0.7},
                                           {"network.efficiency", 1},
                                           {"network.latency_us", 1.5}}));
}

// A replay is no training run, and does not count as one where a prediction states its error.
CalibrationErrors calibrate_on_traffic(Cluster& cluster, std::span<const Observation> replays) {
  const Adjustment fit = fit_traffic(replays);
  CalibrationErrors errors;
  for (const Observation& replay : replays) {
    errors.measured_s.push_back(replay.measured_s);
    errors.before.push_back(error_of(replay));
    errors.after.push_back(error_of(replay, fit));
  }
  for_each_fold(replays, [&](std::span<const Observation> seen, std::span<const Observation> unseen) {
    const Adjustment partial = fit_traffic(seen);
    for (const Observation& replay : unseen) errors.left_out.push_back(error_of(replay, partial));
  });
  fit.apply_to(cluster);
  cluster.calibrated_on.push_back(fmt::format("the traffic of {} replayed jobs", replays.size()));
  return errors;
}

}  // namespace

std::vector<CalibrationStage> calibrate_on_results(Cluster& cluster, std::span<const RunResult> results,
                                                   Warnings& warnings) {
  std::vector<std::string> benchmarks;
  for (const RunResult& result : results) {
    if (result.bench && result.bench->setting.ranks() > 1 && result.note.empty()) benchmarks.push_back(result.source);
    if (result.measured == Measured::other || (result.measured == Measured::nothing && !result.note.empty()))
      warnings.add(fmt::format("{} is not calibrated on: {}", result.id, result.note));
  }
  std::vector<CalibrationStage> stages;
  if (!benchmarks.empty()) stages.push_back({"collectives", calibrate_on_benchmarks(cluster, benchmarks, warnings)});
  if (const auto replays = observe_results(results, Measured::traffic, cluster); !replays.empty()) {
    warnings.add("replays calibrate the links alone: the speed of compute stays as it was");
    stages.push_back({"replays", calibrate_on_traffic(cluster, replays)});
  }
  if (auto runs = observe_results(results, Measured::training, cluster); !runs.empty()) {
    const RunCalibration calibration(std::move(runs));
    calibration.apply_to(cluster);
    stages.push_back({"runs", calibration.errors()});
  }
  if (stages.empty()) fail("no run has completed with a time to calibrate on; see tutti sweep report");
  for (const CalibrationStage& stage : stages) {
    constexpr double trusted = 0.2;
    const double left = error_quantile(stage.errors.after, 0.5);
    if (left > trusted)
      warnings.add(fmt::format("the {} are still off by {:.0f}% in the median", stage.measured, 100 * left));
  }
  return stages;
}

std::vector<PlannedLayout> best_after_results(const Settings& settings, const Cluster& cluster,
                                              std::span<const RunResult> results, SearchSettings search,
                                              Warnings& warnings) {
  std::vector<Value> too_large;
  for (const RunResult& result : results) {
    if (result.job && result.verdict.status == Status::oom) too_large.push_back(to_job_file(*result.job));
  }
  const Count wanted = search.top;
  search.top += std::min(std::ssize(too_large), std::numeric_limits<Count>::max() - wanted);
  std::vector<PlannedLayout> best;
  std::map<Count, Count> taken;  // By GPUs.
  for (PlannedLayout& layout : best_layouts(settings.search, cluster, search, warnings)) {
    if (std::ranges::count(too_large, to_job_file(layout.job)) == 0 && ++taken[layout.job.layout.gpus()] <= wanted)
      best.push_back(std::move(layout));
  }
  return best;
}

}  // namespace tutti::sweep
