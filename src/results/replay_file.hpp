#pragma once

#include <string_view>

#include "results/replay.hpp"
#include "tutti/base/value.hpp"

// What `tutti replay --format json` writes.

namespace tutti {

Value replay_result_to_value(const ReplayResult& result);

/// What ran and how long its steps took. The members are those of ReplayResult.
struct ReplaySummary {
  RunSetting setting;
  ComputeMode compute = ComputeMode::skip;
  std::vector<std::string> changes;
  Count steps = 0;
  double step_time_s = 0;  ///< Their median.
  std::optional<double> predicted_step_s;
};

/// Throws InputError if the document is of another kind, too new or malformed, or if the replay ended early.
ReplaySummary read_replay_summary(const Value& document, std::string_view source);

}  // namespace tutti
