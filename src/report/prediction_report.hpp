#pragma once

#include <iosfwd>

#include "predict/predict.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Step time with its error range, throughput, MFU, memory and the time split.
Value headline_value(const CostModel& costs, const Prediction& prediction);

/// The headline figures, each stage, and the traffic of each group over each kind of link.
Value prediction_value(const Workload& workload, const Cluster& cluster, const Prediction& prediction);

void print_prediction(const Value& prediction, std::ostream& out);
/// A row for each stage.
void print_prediction_csv(const Value& prediction, std::ostream& out);

}  // namespace tutti
