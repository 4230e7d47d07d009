#pragma once

#include "base/option_reader.hpp"
#include "cluster/cluster.hpp"
#include "inputs/finetuning/finetuning.hpp"
#include "job/job.hpp"
#include "results/exported.hpp"
#include "workload/workload.hpp"

namespace tutti::api {

/// What --to asks for.
struct Export {
  Given<std::string_view> format;  ///< Absent if it asks for nothing.
  bool of_job = false;             ///< And otherwise of a workload.
  std::string path;                ///< From --output.
};

/// --to, with the formats of workloads and of jobs.
Export read_export(OptionReader& in, std::string_view help);

// Both may take a cluster: a launch script fills its nodes, and formats that hold times take them from it.
Exported export_to(const Export& to, const Job& job, const std::optional<Cluster>& cluster, Warnings& warnings);
Exported export_to(const Export& to, const Workload& workload, const std::optional<Cluster>& cluster,
                   Warnings& warnings);

/// The text of the user's file with the job in it. Other files that it needs are written beside `path`, or else beside
/// the user's.
Exported write_back(const FineTuning& file, const Job& job, const std::string& path, Warnings& warnings);

}  // namespace tutti::api
