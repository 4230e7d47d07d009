#pragma once

#include <optional>

#include "explain/expected.hpp"

namespace tutti::explain {

enum class CauseKind : std::uint8_t {
  worker,
  stage,
  data,
  link,
  communication,  ///< A slow link or a late rank: the files cannot tell which.
  loader,
  host,
  pause,
  kernel,
};
inline constexpr std::array<std::string_view, 9> cause_kind_names{"worker", "stage", "data",  "link",  "communication",
                                                                  "loader", "host",  "pause", "kernel"};

struct Cause {
  CauseKind kind = CauseKind::worker;
  std::string finding;  ///< Whole sentences, as is the advice.
  std::string advice;
  std::vector<Index> workers;  ///< Those that it singles out, the worst first.
  std::optional<Count> stage;
  std::string group;
  double saving_s = 0;       ///< Of a step, if it alone were mended.
  bool masked = false;       ///< The others hide it, and the saving is once they are mended.
  bool upper_bound = false;  ///< The saving is that of removing what may only be shortened.
};

struct Findings {
  double replayed_s = 0;  ///< The mean step, simulated with the measured times.
  double even_s =
      0;  ///< With compute and idle time at the mean of their kind, and transfers at the median, if quicker.
  double mended_s = 0;             ///< With all causes mended.
  double waiting_s = 0;            ///< A worker's time in calls before the last member arrives.
  std::vector<Cause> causes;       ///< Costliest first, and then the masked ones.
  std::vector<std::string> notes;  ///< What the evidence leaves open.
  Times better_times;              ///< Those of `mended_s`, or without a cause those of `even_s`.

  double slowdown() const { return even_s > 0 ? replayed_s / even_s : 1; }
};

/// Replays the run as it was, and with each thing mended that stands out from its noise. `expected` may be null.
Findings find_causes(const MeasuredRun& run, const ExpectedStep* expected, Warnings& warnings);

/// "rank 3 on node7", "dp 0, stage 2".
std::string name_of(const Worker& worker);

}  // namespace tutti::explain
