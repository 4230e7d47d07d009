#pragma once

#include <vector>

#include "workload/workload.hpp"

namespace tutti {

/// A call in the stored form of a workload, and how often one rank makes it in a phase.
struct CountedCall {
  const Comm* comm = nullptr;
  std::string_view label;
  Count runs = 0;
  Count bytes = 0;  ///< The larger of this rank's input and output.
};

/// Takes time linear in the stored form, however long the program runs.
std::vector<CountedCall> counted_calls(const Workload& workload, Count rank, Phase phase);

/// A rank's calls of one operation, group and purpose in a phase.
struct PurposeTotal {
  Collective op = Collective::barrier;
  GroupId group = 0;
  std::string_view purpose;
  Count calls = 0;
  double bytes = 0;
  Count least_bytes = 0;
  Count most_bytes = 0;
};

/// Most bytes first. Timers and logging count as one purpose.
std::vector<PurposeTotal> totals_by_purpose(const Workload& workload, Count rank, Phase phase);

constexpr bool is_logging(std::string_view label) { return label.starts_with("log:"); }

}  // namespace tutti
