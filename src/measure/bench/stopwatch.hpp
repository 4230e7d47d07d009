#pragma once

#include <functional>
#include <vector>

#include "measure/bench/plan.hpp"
#include "transport/transport.hpp"

namespace tutti {

/// One rank's seconds per call.
struct Laps {
  static constexpr Count most_samples = 1000;

  double mean_s = 0;
  std::vector<double> samples_s;  ///< Of the last iterations.

  /// For loops that time each of their `iterations`.
  void add(double seconds, Count iterations);
};

/// For laps that each held several calls.
Laps per_call(Laps laps, Count calls);

/// Warms up, lines the ranks up and times `issue`, which makes one call. Every rank must call this, the idle ones with
/// an `issue` that does nothing.
Laps time_calls(Transport& transport, const BenchTiming& timing, const std::function<void()>& issue);

}  // namespace tutti
