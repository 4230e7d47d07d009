#include "sweep/refine.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "frameworks/framework.hpp"
#include "inputs/calibration_inputs.hpp"
#include "inputs/job_file.hpp"
#include "plan/run_calibration.hpp"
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
        observe_run(std::make_shared<const Workload>(std::move(workload)), cluster, result.step_time_s, &*result.job);
    observation.origin = "run " + result.id;
    // One GPU has no traffic to learn from.
    if (observation.predict_s(cluster) > 0) observations.push_back(std::move(observation));
  }
  return observations;
}

// Whole benchmarks are left out, since a size is easy to predict from the sizes beside it.
std::vector<CalibrationStage> calibrate_on_bench_files(Cluster& cluster, std::span<const std::string> paths,
                                                       bool line_rate_stated, Warnings& warnings) {
  const Cluster before = cluster;
  const CalibrationInputs inputs = read_calibration_inputs(paths, {}, warnings);
  std::vector<CalibrationStage> stages =
      calibrate_on_benchmarks(cluster, place_calls(inputs.calls, before, warnings), inputs.overlaps, line_rate_stated);
  if (inputs.calls.empty()) return stages;

  const auto calls_in = [&](std::span<const std::string> files) {
    Warnings told_above;
    return place_calls(read_calibration_inputs(files, {}, told_above).calls, before, told_above);
  };
  std::vector<std::vector<double>> by_file(paths.size());
  for_each_fold(paths, [&](std::span<const std::string> seen, std::span<const std::size_t> unseen) {
    Cluster fitted = before;
    calibrate_on_benchmarks(fitted, calls_in(seen), {}, line_rate_stated);
    for (const std::size_t file : unseen) {
      for (const MeasuredCollective& call : calls_in(paths.subspan(file, 1)))
        by_file[file].push_back(error_of(observe_collective(call, fitted)));
    }
  });
  std::vector<double>& left_out = stages.front().errors.left_out;
  for (const std::vector<double>& errors : by_file) left_out.insert(left_out.end(), errors.begin(), errors.end());
  return stages;
}

}  // namespace

std::vector<CalibrationStage> calibrate_on_results(const Settings& settings, Cluster& cluster,
                                                   std::span<const RunResult> results, Warnings& warnings) {
  std::vector<std::string> benchmarks;
  for (const RunResult& result : results) {
    if (result.bench && result.bench->setting.ranks() > 1 && result.note.empty()) benchmarks.push_back(result.source);
    if (result.measured == Measured::other || (result.measured == Measured::nothing && !result.note.empty()))
      warnings.add(fmt::format("{} is not calibrated on: {}", result.id, result.note));
  }
  std::vector<CalibrationStage> stages;
  if (!benchmarks.empty()) stages = calibrate_on_bench_files(cluster, benchmarks, settings.line_rate_stated, warnings);
  if (const auto replays = observe_results(results, Measured::traffic, cluster); !replays.empty()) {
    warnings.add("replays calibrate the links alone: the speed of compute stays as it was");
    stages.push_back({"replays", calibrate_on_traffic(cluster, replays)});
  }
  if (auto runs = observe_results(results, Measured::training, cluster); !runs.empty()) {
    const RunCalibration calibration(std::move(runs));
    calibration.check(warnings);
    calibration.apply_to(cluster);
    stages.push_back({"runs", calibration.errors()});
  }
  if (stages.empty()) fail("no run has completed with a time to calibrate on; see tutti sweep report");
  check_fit(stages, warnings);
  return stages;
}

std::vector<PlannedLayout> best_after_results(const Settings& settings, const Cluster& cluster,
                                              std::span<const RunResult> results, SearchSettings search,
                                              Warnings& warnings) {
  std::vector<Value> too_large;
  for (const RunResult& result : results) {
    if (result.job && result.diagnosis.status == Status::oom) too_large.push_back(to_job_file(*result.job));
  }
  const Count wanted = search.top;
  search.top += std::min(std::ssize(too_large), std::numeric_limits<Count>::max() - wanted);
  std::vector<PlannedLayout> best;
  std::map<Count, Count> taken;  // By GPUs.
  for (PlannedLayout& layout : best_layouts(stored_search(settings, warnings), cluster, search, warnings)) {
    if (std::ranges::count(too_large, to_job_file(layout.job)) == 0 && ++taken[layout.job.layout.gpus()] <= wanted)
      best.push_back(std::move(layout));
  }
  return best;
}

}  // namespace tutti::sweep
