#pragma once

#include "report/report.hpp"
#include "report/serving_report.hpp"
#include "results/prediction.hpp"

namespace tutti {

Report report_of(PredictResult result);

/// Step time with its error range, throughput, MFU, memory and the time split.
Value headline_value(const Prediction& prediction, const Job* job, const Cluster& cluster);

/// Sets `steps`, `hours`, `days`, `gpu_hours`, `assumes` and, with a price, `cost`.
void add_training_time(const TrainingTime& time, Value& value);

/// The unit that suits a time to train.
struct TimeUnit {
  std::string_view name;
  double per_hour = 1;
};
TimeUnit unit_for(double hours);
/// An amount of money or of GPU-hours, with as many decimals as suit its size.
std::string amount_text(double amount);

// Both take the report's data.
void print_prediction(const Value& prediction, std::ostream& out);
/// A row for each stage.
void print_prediction_csv(const Value& prediction, std::ostream& out);

}  // namespace tutti
