#pragma once

#include "job/job.hpp"
#include "logs/training_log.hpp"
#include "results/bench.hpp"
#include "sweep/settings.hpp"
#include "sweep/state.hpp"
#include "tutti/base/value.hpp"
#include "workload/workload.hpp"

namespace tutti::sweep {

/// What a measured time is the time of.
enum class Measured : std::uint8_t {
  nothing,
  training,  ///< A step of the job as planned. Only this may stand in a table of runs as step_time_s.
  traffic,   ///< A replay of all the job's calls and none of its compute, which tells of the links alone.
  other,     ///< The run's note says what. It calibrates nothing.
};

struct RunResult {
  std::string id;
  Diagnosis diagnosis;
  std::string source;  ///< The file that the figures are from.
  std::optional<Job> job;
  Value prediction;  ///< As `layout_value` gives it. Null without a job.

  Measured measured = Measured::nothing;
  bool replayed = false;
  double step_time_s = 0;
  Count steps = 0;                           ///< That it is the median of.
  std::optional<double> replay_predicted_s;  ///< For what the replay ran.
  std::optional<double> peak_memory_gib;
  std::optional<BenchResult> bench;  ///< It calibrates unless there is a note.
  std::string note;
};

/// Each run with the figures of its last attempt that completed. One whose files cannot be read gets a note.
std::vector<RunResult> read_results(const std::string& sweep, Count warmups, Warnings& warnings);

/// What a replay without compute runs of the job on this cluster. `changes` gets what the replay then reports.
Workload traffic_of(const Job& job, const Cluster& cluster, std::vector<std::string>& changes);

/// Takes the step time and the memory from a log, and checks that the log is of the result's job.
void take_training_log(const TrainingLog& log, Count warmups, RunResult& result);

/// A row of the report: see report/sweep_report.hpp.
Value result_value(const RunResult& result);

}  // namespace tutti::sweep
