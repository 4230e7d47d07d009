#pragma once

#include "predict/predict.hpp"
#include "report/report.hpp"
#include "results/replay.hpp"

namespace tutti {

/// Its CSV has a row for each operation, group and size.
Report report_of(ReplayOfInput finished);

/// Its views point into the result.
std::vector<TimelineEvent> timeline_of(const ReplayResult& result);

}  // namespace tutti
