#pragma once

#include <algorithm>
#include <deque>

#include "traces/trace.hpp"

namespace tutti::pytorch {

struct Interval {
  double start_s = 0;
  double end_s = 0;
};

struct TimedCall {
  TraceEntry call;      ///< With `seconds`, if the trace has its duration.
  double issued_s = 0;  ///< When the host made it.
  double start_s = 0;   ///< When it began to run.

  double end_s() const { return start_s + std::max(call.seconds, 0.0); }
};

/// Lists the calls, which are in the order of issue, with the time between them as compute. Time in which a call ran
/// and nothing was `busy` is left out, since a prediction or a replay supplies its own. A call beside which compute
/// ran is posted, and is waited for where compute stood idle at its end.
void list_timed_calls(std::deque<TimedCall> calls, std::deque<Interval> busy, std::vector<Interval> steps,
                      RankTrace& part);

}  // namespace tutti::pytorch
