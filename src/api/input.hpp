#pragma once

#include "base/warnings.hpp"
#include "results/loaded_workload.hpp"

namespace tutti::api {

/// The options with those of --from beneath them, unless a workload stands in place of a job.
Options with_source(const Options& given, Warnings& warnings);

/// The workload of the option "workload", which may hold a LoadedWorkload, or else that of the job. Throws InputError
/// if one from a file has a fault.
LoadedWorkload load_input(const Options& options, Warnings& warnings);

}  // namespace tutti::api
