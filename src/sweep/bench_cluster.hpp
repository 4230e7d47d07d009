#pragma once

#include "sweep/results.hpp"

namespace tutti::sweep {

/// The runs that bench_cluster left in the folder or below it: each has a config.yaml and a status.txt. Nothing is
/// written there. Throws InputError if there is none.
std::vector<RunResult> read_bench_cluster(const std::string& folder, const Cluster& cluster, Count warmups,
                                          Warnings& warnings);

}  // namespace tutti::sweep
