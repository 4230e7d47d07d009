#pragma once

#include <iosfwd>

#include "measure/replay/result.hpp"
#include "predict/predict.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// The versioned document that `replay --format json` prints.
Value replay_data(const ReplayResult& result);

void print_replay(const ReplayResult& result, std::ostream& out);
/// A row for each operation, group and size.
void print_replay_csv(const ReplayResult& result, std::ostream& out);

/// Its views point into the result.
std::vector<TimelineEvent> timeline_of(const ReplayResult& result);

}  // namespace tutti
