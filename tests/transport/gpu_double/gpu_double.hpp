#pragma once

// Stands in for the CUDA runtime and NCCL, with a thread as each rank, and holds callers to their documented rules.
// Queued work runs only when some thread waits for it, and device addresses fault on the host, so a missing wait shows.

#include <set>
#include <string>
#include <vector>

namespace tutti::gpu_double {

/// Starts afresh, with this many GPUs of 1 GiB. Each thread sees them all, though NCCL takes them for several hosts'.
void reset(int gpus, int gpus_per_host = 8);
/// This thread sees only that GPU from now on, and cannot reach the others, as under srun --gpus-per-task=1.
void confine_to(int gpu);
/// The rules that were broken, and then what has not been destroyed.
std::vector<std::string> errors();
/// What was allowed, but would have been slow or unduly fast on a GPU.
std::set<std::string> distortions();
/// The GPU's NCCL kernels hang from now on, and its communicators report a network error.
void break_network(int gpu);

}  // namespace tutti::gpu_double
