#pragma once

#include "cluster/cluster.hpp"
#include "job/job.hpp"

namespace tutti {

/// `job` is null for a workload from a file, of which only the cluster and the size are known.
Traits traits_of(const Job* job, Count gpus, const Cluster& cluster);

}  // namespace tutti
