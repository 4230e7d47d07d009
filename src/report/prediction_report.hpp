#pragma once

#include <iosfwd>

#include "predict/predict.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// Seconds in each part of a step, as the mean over the stages, with exposed communication by the group's name.
Value time_split_value(const Workload& workload, std::span<const StagePrediction> stages);

/// Step time with its error range, throughput, MFU, memory and the time split.
Value headline_value(const Workload& workload, const Cluster& cluster, const Prediction& prediction);

/// The headline figures, each stage, and the traffic of each group over each kind of link.
Value prediction_value(const Workload& workload, const Cluster& cluster, const Prediction& prediction);

void print_prediction(const Value& prediction, std::ostream& out);
/// A row for each stage.
void print_prediction_csv(const Value& prediction, std::ostream& out);

/// One sentence on whether the figures are calibrated and how far to trust them.
std::string trust_text(const Value& headline);

}  // namespace tutti
