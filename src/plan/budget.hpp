#pragma once

#include "base/option_reader.hpp"
#include "job/job.hpp"
#include "predict/predict.hpp"

namespace tutti {

/// How much is trained on, and at what price.
struct Budget {
  Given<double> tokens;  ///< Of one epoch, as are the samples.
  Given<Count> samples;
  double epochs = 1;
  Given<Count> mean_length;  ///< Of padded sequences. Without it they are packed, and each is full.
  Given<double> gpu_hour_price;

  bool is_given() const { return tokens || samples; }
};

Budget read_budget(OptionReader& in);

/// Without start-up, evaluation, checkpoints and failures.
struct TrainingTime {
  double steps = 0;
  double step_time_s = 0;  ///< At the mean length.
  double hours = 0;
  double gpu_hours = 0;
  std::optional<double> cost;
  std::string assumption;  ///< On the sequences' lengths, as a sentence.
};

/// `prediction` is that of the job, which may be null for a workload from a file. Throws InputError if the budget needs
/// more than they say.
TrainingTime training_time(const Budget& budget, const Job* job, const Prediction& prediction, const Cluster& cluster);

}  // namespace tutti
