#pragma once

#include <set>

#include "base/warnings.hpp"
#include "sweep/disk.hpp"
#include "sweep/state.hpp"

namespace tutti::sweep {

/// A run as it stands now.
struct RunStatus {
  Run run;
  Diagnosis diagnosis;
  std::size_t attempt = 0;  ///< The one that the diagnosis is of: the last that came to be. 0 if none did.
  std::string array_id;     ///< If Slurm lists the last attempt.
  bool started = false;     ///< Whether the last attempt's job was seen to have begun.
  Diagnosis last;           ///< Of the last attempt, which is `init` if its submission was cut short.

  /// Empty if there is none yet.
  std::string log() const;
};

struct SweepStatus {
  std::vector<RunStatus> runs;
  std::set<std::string> live_arrays;
};

/// Joins the runs' files with at most one call of squeue. With the sweep's `lock`, it stores the diagnoses that Slurm
/// will forget. If Slurm cannot be asked it throws, unless there are `warnings` to say that it went by the files.
SweepStatus read_status(const std::string& sweep, const FileLock* lock, Warnings* warnings);

/// For commands that only look: it waits for no lock, and needs no right to write.
SweepStatus look_at(const std::string& sweep, Warnings& warnings);

/// The runs that have one of `statuses` and one of `names`, each a run's id or its number. An empty list takes all.
/// Throws InputError for a name that no run has.
std::vector<RunStatus*> select_runs(SweepStatus& sweep_status, const std::vector<Status>& statuses,
                                    const std::vector<std::string>& names);

}  // namespace tutti::sweep
