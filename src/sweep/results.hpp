#pragma once

#include "logs/training_log.hpp"
#include "sweep/settings.hpp"
#include "sweep/state.hpp"
#include "workload/workload.hpp"

namespace tutti::sweep {

/// Each run with the figures of its last attempt that completed. One whose files cannot be read gets a note.
std::vector<RunResult> read_results(const std::string& sweep, Count warmups, Warnings& warnings);

/// What a replay without compute runs of the job on this cluster. `changes` gets what the replay then reports.
Workload traffic_of(const Job& job, const Cluster& cluster, std::vector<std::string>& changes);

/// Takes the step time and the memory from a log, and checks that the log is of the result's job.
void take_training_log(const TrainingLog& log, Count warmups, RunResult& result);

}  // namespace tutti::sweep
