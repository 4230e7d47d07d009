#pragma once

#include <string>
#include <vector>

#include "workload/workload.hpp"

// Smaller versions of a workload. Each is free of faults if the original is, and adds to `changes` what it altered.

namespace tutti {

/// What one member gives or gets in an even call: Call::elems.
Count share_elems(const Comm& comm, Count members);

/// The ranks that stand in for all, in rising order: a corner of the rank grid, which keeps as many kinds of group as
/// `ranks` allows, those that carry most bytes first. Where there is no grid, or no corner of that size, the first
/// ranks.
std::vector<Count> representative_ranks(const Workload& workload, Count ranks);

/// The programs of the representative ranks, with each group cut down to them. A call keeps the size of its whole
/// buffer, and an uneven one the parts of the members that stay. Calls left without a peer are dropped.
Workload shrunk(const Workload& workload, Count ranks, std::vector<std::string>& changes);

/// Every message at `factor` of its size, rounded up to whole elements for each member.
Workload scaled(Workload workload, double factor, std::vector<std::string>& changes);

/// Each all-gather and reduce-scatter after an elementwise kernel for the copies that `staged_bytes` counts.
Workload with_staging_copies(Workload workload, std::vector<std::string>& changes);

/// Each even reduce-scatter as an all-reduce of its whole input, which is what PyTorch's Gloo sends for one.
Workload with_scatters_as_all_reduces(Workload workload, std::vector<std::string>& changes);

Workload without_compute(Workload workload);

/// Makes blocking each posted call that is waited for at once. That changes nothing but the cost of issuing it, which
/// on a CPU is a passage to another thread and back.
Workload without_idle_posts(Workload workload);

}  // namespace tutti
