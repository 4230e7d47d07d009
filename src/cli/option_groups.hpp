#pragma once

#include <vector>

#include "cli/command.hpp"

namespace tutti {

OptionGroup cluster_option_group();
/// The argument "workload": a file or folder that stands in place of a job.
OptionGroup workload_source_group();

/// A command's own groups, followed by the job's, the model's and the cluster's.
std::vector<OptionGroup> with_job_and_cluster(std::vector<OptionGroup> own);

}  // namespace tutti
