#pragma once

#include <array>

#include "job/job.hpp"
#include "predict/predict.hpp"
#include "results/bench.hpp"
#include "results/calibration.hpp"

// What each subcommand of `tutti sweep` gives.

namespace tutti::sweep {

enum class Status : std::uint8_t { init, pending, running, completed, oom, timeout, failed, cancelled };
inline constexpr std::string_view status_names[] = {"init", "pending", "running", "completed",
                                                    "oom",  "timeout", "failed",  "cancelled"};

inline std::string_view name_of(Status status) { return status_names[static_cast<std::size_t>(status)]; }

struct Diagnosis {
  Status status = Status::init;
  std::string reason;
};

/// What a run asks Slurm for.
struct Allocation {
  Count gpus = 0;
  Count nodes = 0;
  Count gpus_per_node = 0;  ///< That it uses.
  Count held_gpus = 0;      ///< Whole nodes, since a neighbour would disturb the timing.
  Count time_limit_s = 0;
  Count segment_nodes = 0;  ///< In each rack-sized NVLink domain, as its prediction assumed. 0: any.
};

struct NewRun {
  std::string id;  ///< Without its number until it is added.
  Allocation allocation;
  std::optional<Job> job;  ///< None in a network sweep, which predicts nothing.
  Prediction prediction;
  double steps_s = 0;  ///< How long all its steps are predicted to take.

  bool is_too_short() const { return steps_s > static_cast<double>(allocation.time_limit_s); }
};

/// Of create and refine.
struct AddedRuns {
  std::string folder;  ///< As the user named it.
  std::string title;
  Cluster cluster;
  bool of_network = false;
  bool batch_searched = false;
  bool dry_run = false;
  std::vector<NewRun> runs;
  std::optional<CalibrationResult> calibration;  ///< Of refine.

  /// For the predicted steps, without start-up.
  double gpu_hours() const;
  /// At the time limits.
  double most_gpu_hours() const;
};

struct ListedRun {
  std::string id;
  Diagnosis diagnosis;
  std::size_t attempt = 0;  ///< 0 if there was none.
  std::string job;          ///< ARRAY_INDEX, if Slurm lists it.
  std::string log;          ///< From the folder as the user named it. Empty if there is none yet.
};

struct StatusListing {
  std::array<Count, std::size(status_names)> counts{};  ///< Of all the sweep's runs, by status.
  std::vector<ListedRun> runs;                          ///< Those that were selected.
};

/// A job array, or what a local runner ran.
struct Batch {
  std::vector<std::string> runs;
  std::vector<std::string> command;  ///< sbatch's. Empty for a local runner.
  std::string job;                   ///< Empty unless Slurm has it.
};

struct Submission {
  bool dry_run = false;
  std::vector<Batch> batches;
  std::optional<StatusListing> ended;  ///< The runs of a local runner, which has waited for them.
};

struct Cancellation {
  bool dry_run = false;
  std::vector<std::string> runs;
};

/// What a measured time is the time of.
enum class Measured : std::uint8_t {
  nothing,
  training,  ///< A step of the job as planned. Only this may stand in a table of runs as step_time_s.
  traffic,   ///< A replay of all the job's calls and none of its compute, which tells of the links alone.
  other,     ///< The run's note says what. It calibrates nothing.
};

/// All are empty without a job.
struct PredictedFigures {
  std::optional<double> step_time_s;
  std::optional<double> tokens_per_s_per_gpu;
  std::optional<double> mfu;
  std::optional<double> peak_memory_gib;
};

struct RunResult {
  std::string id;
  Diagnosis diagnosis;
  std::string source;  ///< The file that the figures are from.
  std::optional<Job> job;
  PredictedFigures predicted;

  Measured measured = Measured::nothing;
  bool replayed = false;
  double step_time_s = 0;
  Count steps = 0;                           ///< That it is the median of.
  std::optional<double> replay_predicted_s;  ///< For what the replay ran.
  std::optional<double> peak_memory_gib;
  std::optional<BenchResult> bench;  ///< It calibrates unless there is a note.
  std::string note;

  // Only a training step has these.
  std::optional<double> tokens_per_s_per_gpu() const;
  std::optional<double> mfu() const;
};

/// Of report.
struct RunResults {
  std::string title;
  Cluster cluster;
  Options cluster_options;  ///< What a row of the CSV must say for `tutti calibrate` to start from the same cluster.
  bool of_network = false;
  std::vector<RunResult> runs;
};

}  // namespace tutti::sweep
