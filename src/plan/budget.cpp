#include "plan/budget.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/numbers.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"

namespace tutti {
namespace {

double step_time_at(Count length, Job job, const Cluster& cluster) {
  const Layout& layout = job.layout;
  const Count multiple = (layout.cp > 1 ? 2 * layout.cp : 1) * (layout.sequence_parallel ? layout.tp : 1);
  job.seq_len = std::min(job.seq_len, round_up(length, multiple));
  Warnings repeated;
  const Workload workload = make_workload(job, repeated);
  return predict_step_time_s(workload, costs_for(workload, cluster));
}

}  // namespace

Budget read_budget(OptionReader& in) {
  const Budget budget{
      .tokens = in.number({"tokens", "N", "Tokens of an epoch, such as 15T: adds the time to train and the GPU-hours"},
                          {.least = 1}),
      .samples = in.count({"samples", "N", "Sequences of an epoch, instead of --tokens"}),
      .epochs = in.number({"epochs", "X", "Passes over those"}, {1e-9, 1e9}, 1),
      .mean_length =
          in.count({"mean_length", "N",
                    "For padded sequences: the mean length that micro-batches are padded to. Memory is still "
                    "that of --seq-len"}),
      .gpu_hour_price =
          in.number({"gpu_hour_price", "X", "The price of one GPU for an hour, in any currency: adds the cost"})};
  if (in.has("tokens")) in.refuse_any({"samples"}, "cannot go with --tokens");
  if (!in.has("tokens") && !in.has("samples"))
    in.refuse_any({"epochs", "mean_length", "gpu_hour_price"}, "needs --tokens or --samples");
  return budget;
}

TrainingTime training_time(const Budget& budget, const Job* job, const Prediction& prediction, const Cluster& cluster) {
  const auto real = [](Count count) { return static_cast<double>(count); };
  for (const Given<Count>* option : {&budget.samples, &budget.mean_length}) {
    if (*option && job == nullptr) option->reject("needs a job, since a workload does not say what its sequences are");
  }
  const bool counts_samples = job != nullptr && !job->is_language_model();
  if (counts_samples) {
    if (budget.tokens) budget.tokens.reject("is for language models; give --samples");
    if (budget.mean_length) budget.mean_length.reject("is for language models");
  } else if (prediction.facts.tokens_per_step == 0)
    budget.tokens.reject("the workload does not say how many tokens a step has");
  TrainingTime time{
      .step_time_s = prediction.step_time_s,
      .assumption = "Sequences are taken to be packed, and so each to be full. For padded ones, give --mean-length."};
  if (counts_samples) time.assumption = "Reading the samples is taken to cost nothing.";
  double step_tokens = real(prediction.facts.tokens_per_step);
  if (const Given<Count>& length = budget.mean_length) {
    if (*length > job->seq_len) length.reject(fmt::format("must be at most --seq-len {}", job->seq_len));
    step_tokens = real(job->global_batch) * real(*length);
    time.step_time_s = step_time_at(*length, *job, cluster);
    time.assumption =
        fmt::format("Micro-batches are taken to be padded to {} tokens on average, and memory to peak at {}.",
                    with_commas(*length), with_commas(job->seq_len));
  }
  if (budget.epochs != 1) time.assumption.insert(0, fmt::format("These are {:g} epochs. ", budget.epochs));
  // An epoch of samples ends with a step of those that remain.
  time.steps = budget.epochs * (budget.samples ? std::ceil(real(*budget.samples) / real(job->global_batch))
                                               : *budget.tokens / step_tokens);
  time.hours = time.steps * time.step_time_s / 3600;
  time.gpu_hours = time.hours * real(prediction.gpus);
  if (budget.gpu_hour_price) time.cost = time.gpu_hours * *budget.gpu_hour_price;
  return time;
}

}  // namespace tutti
