#pragma once

#include <iosfwd>
#include <span>

#include "predict/predict.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// One self-contained HTML page that draws a result. The result's "format" chooses the drawing.
void write_page(const Value& result, std::ostream& out);

/// What the pages of `predict` and `replay` draw besides the result, to be set as its "drawings": the timeline, message
/// sizes, memory per stage and, if there is a cluster, traffic between nodes. Its size is bounded for any workload.
Value drawings_value(const Workload& workload, const Cluster* cluster, std::span<const TimelineEvent> timeline);

}  // namespace tutti
