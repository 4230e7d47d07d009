#pragma once

#include <span>
#include <string>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "cluster/cluster.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// The options that supply what a file lacks, beyond the job's --gpus, --dp, --tp, --pp and --ep.
std::span<const OptionSpec> import_option_specs();

/// Reads a file, or a folder of per-rank files, of any format that holds a workload. `options` supply what it lacks.
Workload import_workload(const std::string& path, const Options& options, Warnings& warnings);

/// The names that --to takes for a workload.
std::span<const std::string_view> workload_export_formats();

/// Writes the file or folder at `path`, and warns of what the format cannot hold. Formats that hold
/// times take them from the cluster, which may be null.
void export_workload(const Workload& workload, std::string_view format, const std::string& path, const Cluster* cluster,
                     Warnings& warnings);

}  // namespace tutti
