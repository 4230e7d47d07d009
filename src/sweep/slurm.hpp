#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "sweep/disk.hpp"

// Every call to Slurm. Each throws UnavailableError if the program is missing, and Error if it fails.

namespace tutti::sweep {

/// A task of a job array.
struct QueuedTask {
  std::string array_id;
  std::string state;   ///< PENDING, RUNNING, TIMEOUT and so on.
  std::string reason;  ///< Empty if Slurm has none.

  bool ended() const;
  bool waits() const;
};

/// What Slurm knows of some arrays. They are found by their names, which are random, since Slurm reuses job ids.
class Queue {
 public:
  Queue() = default;
  /// One call of squeue, or none without names.
  explicit Queue(const std::set<std::string>& names);

  const QueuedTask* find(const std::string& name, Count index) const;
  /// The ids of the arrays with a task that has not ended.
  const std::set<std::string>& live_arrays() const { return live_arrays_; }

 private:
  std::unordered_map<std::string, QueuedTask> tasks_;
  std::set<std::string> live_arrays_;
};

/// The most tasks that one array may have. 0 if the cluster has turned arrays off.
Count largest_array();

/// Throws InputError for a flag of sbatch that would hide some of a node's GPUs from a task.
void refuse_gpus_for_tasks(std::span<const std::string> flags);

/// Runs `words`, an sbatch command, on the script, and gives the job's id.
std::string submit_script(const std::vector<std::string>& words, std::string_view script, const FileLock& lock);

void cancel_tasks(const std::string& array_id, std::span<const Count> indices);

/// Seconds of a time limit as sbatch takes it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.
std::optional<Count> parse_time_limit(std::string_view text);

}  // namespace tutti::sweep
