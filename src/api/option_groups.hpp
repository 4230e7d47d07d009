#pragma once

#include <vector>

#include "base/option_reader.hpp"

namespace tutti::api {

struct OptionGroup {
  std::string_view title;
  std::span<const OptionSpec> options;
};
using OptionGroups = std::vector<OptionGroup>;

/// Notes each given option of the groups whose value is bad, whether or not the call goes on to use it.
void check_values(OptionReader& in, const OptionGroups& groups);

/// For a call that has faults and will not be read: also notes a model or a cluster that cannot be loaded.
void check_what_is_given(OptionReader& in, const OptionGroups& groups);

OptionGroup cluster_option_group();
/// The argument "workload": a file or folder that stands in place of a job.
OptionGroup workload_source_group();

/// A command's own groups, followed by the job's, the model's and the cluster's.
OptionGroups with_job_and_cluster(OptionGroups own);

}  // namespace tutti::api
