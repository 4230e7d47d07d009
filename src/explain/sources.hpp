#pragma once

#include "explain/profiled_worker.hpp"
#include "traces/import_options.hpp"
#include "traces/timers.hpp"

// Each gives a run with its timings, of the steps that all workers have, or of `options.step` among those. Each throws
// InputError, naming `source`, if the files contradict each other or the options.

namespace tutti::explain {

/// The job's workload, which may be null, names the groups and tells each rank's stage. `options.tp` is how many
/// neighbouring ranks are of one replica, and `options.ep` how many form a group of DeepEP.
MeasuredRun run_of_profiles(std::vector<ProfiledWorker> workers, const std::string& source,
                            const ImportOptions& options, const Workload* job, Warnings& warnings);

MeasuredRun run_of_timers(std::vector<TimerRow> rows, const std::string& source, const ImportOptions& options,
                          Warnings& warnings);

/// The numbers of the steps to take, from how many of the `workers` have each.
std::vector<Count> common_steps(const std::map<Count, std::size_t>& workers_by_step, std::size_t workers,
                                const std::string& source, const ImportOptions& options, Warnings& warnings);

}  // namespace tutti::explain
