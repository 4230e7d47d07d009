#pragma once

#include "traces/pytorch/kineto_calls.hpp"

namespace tutti::pytorch {

/// The host's call of the runtime that queues a kernel, a copy or a graph.
struct KernelLaunch {
  double correlation = 0;
  double start_s = 0;
};

/// Sets when the calls' kernels and the profile's were launched; the latter come with their correlations in that place.
/// A call's kernel that is left over from before the trace becomes one of the profile's.
void find_launches(std::deque<KernelLaunch> launches, std::deque<KernelRun>& calls, Profile& profile);

}  // namespace tutti::pytorch
