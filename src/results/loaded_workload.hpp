#pragma once

#include <memory>
#include <optional>
#include <string>

#include "job/job.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// What a command works on: a job with its workload, or a workload from a file.
struct LoadedWorkload {
  std::optional<Job> job;
  std::string path;  ///< Without a job.
  std::shared_ptr<const Workload> workload;
};

}  // namespace tutti
