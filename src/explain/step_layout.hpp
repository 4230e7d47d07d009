#pragma once

#include <span>

#include "explain/measured_run.hpp"

namespace tutti::explain {

/// A worker's compute or idle time, whatever calls run beside it. A step's stretches follow each other without gaps.
struct Stretch {
  Interval time;
  Activity activity = Activity::compute;
  Index pass = 0;
  bool awaits_others = false;  ///< In a call that was not measured.
};

Split split_of(std::span<const Stretch> stretches, std::vector<MeasuredCall> calls);

/// Writes the step's `operations` from its `calls`, which it orders and cuts to the time that each had its group's
/// stream. A call that ends while the worker is idle was waited for, and that idle time is left out, since a replay
/// supplies its own. What remains of a wait for the host counts as `launch` if it is shorter than `least_host_s`.
void lay_out(std::span<const Stretch> stretches, double least_host_s, WorkerStep& step);

}  // namespace tutti::explain
