#pragma once

#include "report/report.hpp"
#include "report/serving_report.hpp"
#include "results/prediction.hpp"

namespace tutti {

Report report_of(PredictResult result);

/// Step time with its error range, throughput, MFU, memory and the time split.
Value headline_value(const Prediction& prediction, const Job* job, const Cluster& cluster);

std::string tflops_text(double tflops);

// Both take the report's data.
void print_prediction(const Value& prediction, bool by_rank, std::ostream& out);
/// A row for each stage.
void print_prediction_csv(const Value& prediction, std::ostream& out);

}  // namespace tutti
