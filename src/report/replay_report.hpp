#pragma once

#include <iosfwd>

#include "predict/predict.hpp"
#include "results/replay.hpp"

namespace tutti {

void print_replay(const ReplayResult& result, std::ostream& out);
/// A row for each operation, group and size.
void print_replay_csv(const ReplayResult& result, std::ostream& out);

/// Its views point into the result.
std::vector<TimelineEvent> timeline_of(const ReplayResult& result);

}  // namespace tutti
