#pragma once

#include "cluster/cluster.hpp"

namespace tutti {

/// Whether any option names or describes a cluster.
bool names_cluster(const Options& options);

/// The cluster of --cluster, a preset or a file, with the other cluster options applied.
Cluster load_cluster(const Options& options, Warnings& warnings);

}  // namespace tutti
