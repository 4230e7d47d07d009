#pragma once

#include <functional>

#include "sweep/status_reader.hpp"

namespace tutti::sweep {

struct SubmitRequest {
  std::vector<Status> statuses;  ///< None of them live.
  std::vector<std::string> names;
  Count max_jobs = 0;               ///< At once. 0 is no cap in Slurm, and 1 here.
  std::vector<std::string> sbatch;  ///< Flags that win over the scripts' own.
  bool local = false;
  bool dry_run = false;
  std::function<void(std::string_view)> progress = [](std::string_view) {};
};

/// Runs whose scripts ask for the same go in one array. With a cap, each array waits for the sweep's earlier ones.
/// A local runner returns once its runs have ended. It may be killed and repeated at any point.
std::vector<Batch> submit(const std::string& sweep, const SubmitRequest& request);

/// Stops those of the selected runs that are pending or running, and gives their ids.
std::vector<std::string> cancel(const std::string& sweep, const std::vector<Status>& statuses,
                                const std::vector<std::string>& names, bool dry_run);

}  // namespace tutti::sweep
