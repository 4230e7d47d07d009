#pragma once

#include <span>

#include "explain/measured_run.hpp"

namespace tutti::explain {

/// A step's parts, as the mean over some workers and all steps.
struct MeanStep {
  double seconds = 0;
  OwnTime own_s{};
  std::array<double, kernel_kind_names.size()> kind_s{};
  std::map<std::string, double> exposed_s;  ///< By the group's name.

  double all_exposed_s() const;
  double idle_s() const { return own_s[Activity::launch] + own_s[Activity::host] + own_s[Activity::loader]; }
};

MeanStep mean_step(const MeasuredRun& run, std::span<const Worker> workers);

/// A worker's calls of one label in the groups of one name, in a step: the mean over the workers.
struct CallTotal {
  std::string group;
  std::string label;
  double calls = 0;
  double bytes = 0;
  double bus_bytes = 0;
  double seconds = 0;
  double expected_s = 0;    ///< 0 unless it is known for all that have a size.
  bool with_waits = false;  ///< The time may include waiting for members that were not measured.
};

/// Costliest first.
std::vector<CallTotal> call_totals(const MeasuredRun& run);

}  // namespace tutti::explain
