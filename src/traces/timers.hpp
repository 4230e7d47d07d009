#pragma once

#include <string>
#include <vector>

#include "base/warnings.hpp"
#include "io/input.hpp"

namespace tutti {

/// One operation of one worker, which is a replica's stage.
struct TimerRow {
  Count step = 0;
  Count dp = 0;
  Count stage = 0;
  std::string op;  ///< In lower case, with underscores between its words.
  std::string host;
  double start_s = 0;
  double end_s = 0;
};

/// A table with the columns step, op, start_us and duration_us (or _ms, or _s), and any of dp, stage and host. Throws
/// InputError with the file, the line and the cause.
std::vector<TimerRow> read_timers(Input& input, Warnings& warnings);

}  // namespace tutti
