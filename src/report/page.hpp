#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "predict/predict.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// One self-contained HTML page, of under 5 MB, that draws a result. The result's "format" chooses the drawing.
void write_page(const Value& result, std::span<const std::string> warnings, std::ostream& out);

/// What the pages of `predict` and `replay` draw besides the result, to be set as its "drawings": the timeline, message
/// sizes, memory per stage and, if there is a cluster, traffic between nodes. All but the timeline's lanes is small.
Value drawings_value(const Workload& workload, const Cluster* cluster, std::span<const TimelineEvent> timeline);

/// The same for the predicted step. The timeline has the calls within a pass if there is room for them, and
/// "all_calls" says whether it does.
Value predicted_drawings_value(const Workload& workload, const Cluster& cluster);

}  // namespace tutti
