#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/sweep.hpp"

// Who writes what, so that no command can lose another's work:
//
//   RUN/state.json            commands, under the sweep's lock: each attempt, noted before it is submitted
//   .queue/NAME.json          the same: that Slurm accepted the array NAME
//   .queue/NAME.INDEX         the same: a link by which a task finds its attempt
//   RUN/attempt-N/start.json  whoever comes first: the job, or a submit that gives the attempt up
//   RUN/attempt-N/end.json    the job
//   RUN/attempt-N/cancel      cancel

namespace tutti::sweep {

inline bool is_live(Status status) { return status == Status::pending || status == Status::running; }
std::optional<Status> find_status(std::string_view name);

struct Attempt {
  std::string batch;  ///< The random name of its job array, or of its local runner.
  Count index = 0;    ///< In that.
  bool local = false;
  std::optional<Diagnosis> diagnosis;  ///< Once it is final. `init` for an attempt that never came to be.
};

struct Run {
  std::string id;
  std::string folder;
  std::vector<Attempt> attempts;

  /// `number` counts from 1.
  std::string attempt_folder(std::size_t number) const;
};

/// In the order in which they were made.
std::vector<std::string> run_ids(const std::string& sweep);
Run load_run(const std::string& sweep, const std::string& id);
void save_state(const Run& run);

inline std::string lock_path(const std::string& sweep) { return sweep + "/.lock"; }
inline std::string queue_folder(const std::string& sweep) { return sweep + "/.queue"; }
inline std::string receipt_path(const std::string& sweep, const std::string& batch) {
  return queue_folder(sweep) + "/" + batch + ".json";
}
/// Held for as long as a local runner lives.
inline std::string runner_lock_path(const std::string& sweep, const std::string& batch) {
  return queue_folder(sweep) + "/" + batch + ".lock";
}

}  // namespace tutti::sweep
