#pragma once

#include "cluster/cluster.hpp"
#include "tutti/base/value.hpp"

// The section `timed_kernels` of a cluster file.

namespace tutti {

/// For a cluster that has timed kernels.
Value timed_kernels_value(const Cluster& cluster);

/// Gives the cluster the section's kernels, or warns if they belong to another device than its own.
void read_timed_kernels(const Value& section, std::string_view source, Cluster& cluster, Warnings& warnings);

}  // namespace tutti
