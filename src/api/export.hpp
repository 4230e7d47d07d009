#pragma once

#include "base/option_reader.hpp"
#include "cluster/cluster.hpp"
#include "job/job.hpp"
#include "results/exported.hpp"
#include "workload/workload.hpp"

namespace tutti::api {

/// What --to asks for.
struct Export {
  Given<std::string_view> format;  ///< Absent if it asks for nothing.
  bool of_job = false;             ///< And otherwise of a workload.
  std::string path;                ///< Of a workload's file or folder, from --output.
};

/// --to, with the formats of workloads and of jobs.
Export read_export(OptionReader& in, std::string_view help);

// Both may take a cluster: a launch script fills its nodes, and formats that hold times take them from it.
Exported export_to(const Export& to, const Job& job, const std::optional<Cluster>& cluster, Warnings& warnings);
Exported export_to(const Export& to, const Workload& workload, const std::optional<Cluster>& cluster,
                   Warnings& warnings);

}  // namespace tutti::api
