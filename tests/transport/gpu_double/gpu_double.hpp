#pragma once

// Stands in for the CUDA runtime and NCCL, with a thread as each rank, and holds callers to their documented rules.
// Queued work runs only when some thread waits for it, and device addresses fault on the host, so a missing wait shows.

#include <string>
#include <vector>

namespace tutti::gpu_double {

/// Starts afresh, on a host with this many GPUs of 1 GiB.
void reset(int gpus);
/// The rules that were broken, and then what has not been destroyed.
std::vector<std::string> errors();
/// The GPU's NCCL kernels hang from now on, and its communicators report a network error.
void break_network(int gpu);

}  // namespace tutti::gpu_double
