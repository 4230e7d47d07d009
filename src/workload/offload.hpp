#pragma once

#include "workload/workload.hpp"

namespace tutti {

/// Whether it copies to or from the host's memory, or works on that.
bool offloads(const Workload& workload);

/// Without those copies and that work, for whatever can hold only a device's kernels and calls.
Workload without_offload(Workload workload);

}  // namespace tutti
