#pragma once

#include <span>
#include <string>

#include "base/warnings.hpp"
#include "cluster/cluster.hpp"
#include "traces/import_options.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// Reads a file, or a folder of per-rank files, of any format that holds a workload. `options` supply what it lacks.
Workload import_workload(const std::string& path, const ImportOptions& options, Warnings& warnings);

/// The names that --to takes for a workload.
std::span<const std::string_view> workload_export_formats();

/// Writes the file or folder at `path`, and warns of what the format cannot hold. Formats that hold
/// times take them from the cluster, which may be null.
void export_workload(const Workload& workload, std::string_view format, const std::string& path, const Cluster* cluster,
                     Warnings& warnings);

}  // namespace tutti
