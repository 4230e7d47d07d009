#pragma once

#include "traces/trace.hpp"

namespace tutti {

/// A call that some members of a group reached and others did not, or made differently.
struct Standstill {
  std::string group;
  Count call = 0;                ///< Its number in the group.
  std::string what;              ///< What the others called: "all_reduce of 4096 bytes".
  std::vector<Count> missing;    ///< Members that never arrived, or left no file.
  std::vector<Count> differing;  ///< Members that called something else.
};

struct Lateness {
  Count rank = 0;
  std::string host;
  Count times_last = 0;
  double delay_s = 0;  ///< How long it kept the next-to-last rank waiting, over all calls.
};

/// Who holds up the collectives that all ranks' files list.
struct Arrivals {
  std::vector<Standstill> standstills;  ///< The first of each group.
  std::vector<Count> without_file;
  Count compared_calls = 0;
  bool by_clock = false;           ///< From the hosts' clocks, because the files have no durations.
  std::vector<Lateness> lateness;  ///< Most delay first; only ranks that were last.
  std::optional<Count> late_rank;  ///< If one stands out.

  /// The ranks that others wait for and that do not themselves wait in another group; if all wait, all of them.
  std::vector<Count> never_arrived;
};

/// A call ends at about the same moment on all members, so the one that came last has the shortest duration.
Arrivals compare_arrivals(const Trace& trace);

}  // namespace tutti
