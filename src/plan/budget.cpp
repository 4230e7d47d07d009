#include "plan/budget.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/numbers.hpp"
#include "base/units.hpp"
#include "frameworks/checkpoint.hpp"
#include "frameworks/framework.hpp"
#include "plan/failures.hpp"

namespace tutti {
namespace {

/// Meta counted 419 unexpected interruptions in 54 days on 16,384 H100 (The Llama 3 Herd of Models, 2024).
constexpr double fleet_gpu_mtbf_hours = 50'000;
/// Meta's research clusters take 5 to 20 minutes (Kokolis et al., 2025).
constexpr double fleet_restart_minutes = 10;
/// The middle tier of NVIDIA's DGX H100 SuperPOD reference architecture: for one node, and for a unit of 32.
constexpr double node_storage_gb_per_s = 4;
constexpr double unit_storage_gb_per_s = 20;
constexpr double unit_gpus = 256;

Reliability read_reliability(OptionReader& in) {
  return {
      .gpu_mtbf_hours = in.number(
          {"gpu_mtbf_hours", "H", "Mean GPU-hours between failures of the job (default: 50000)"}, {1e-3, 1e15}),
      .restart_minutes =
          in.number({"restart_minutes", "X", "Minutes from a failure until the job can read its checkpoint"}, {0, 1e6},
                    fleet_restart_minutes),
      .storage_gb_per_s = in.number(
          {"storage_gb_per_s", "GB/S",
           "Rate at which the whole job writes and reads a checkpoint (default: 20 for each 256 GPUs, and at least 4)"},
          {1e-6, 1e9}),
      .checkpoint_gib = in.number(
          {"checkpoint_gib", "X", "Size of a checkpoint (default: the job's weights and optimizer state)"}, {0, 1e12}),
      .checkpoint_minutes =
          in.number({"checkpoint_minutes", "X",
                     "Most minutes of training between checkpoints (default: the interval that ends the run soonest)"},
                    {1e-3, 1e12}),
      .async_checkpoint = in.toggle(
          {"async_checkpoint", "", "Training stops only to copy a checkpoint to the host, which then writes it"},
          false)};
}

std::string assumption_of(const Reliability& given) {
  const std::string failures = given.gpu_mtbf_hours ? fmt::format("every {:g} GPU-hours", *given.gpu_mtbf_hours)
                                                    : fmt::format("every {} GPU-hours, as in Meta's run of Llama 3",
                                                                  with_commas(std::llround(fleet_gpu_mtbf_hours)));
  const std::string rate = given.storage_gb_per_s
                               ? fmt::format("{:g} GB/s", *given.storage_gb_per_s)
                               : fmt::format("{:g} GB/s for each {:g} GPUs and at least {:g}, as in a DGX SuperPOD",
                                             unit_storage_gb_per_s, unit_gpus, node_storage_gb_per_s);
  return fmt::format(
      "The job is taken to fail {} (--gpu-mtbf-hours), and to need {:g} minutes to restart (--restart-minutes) before "
      "it reads its checkpoint. Storage moves {} (--storage-gb-per-s), and training {} while a checkpoint is "
      "written (see --async-checkpoint). {} Settings for checkpoints in a --from file are not used.",
      failures, given.restart_minutes, rate, given.async_checkpoint ? "goes on" : "stops",
      given.checkpoint_minutes ? "The interval follows --checkpoint-minutes."
                               : "The interval is the one that ends the run soonest (--checkpoint-minutes).");
}

/// Nothing if the run would as good as never end.
std::optional<CalendarTime> calendar_time(const TrainingTime& steps, double bytes, const Budget& budget,
                                          Count gpu_count, const Cluster& cluster) {
  constexpr double least_goodput = 1e-6;
  constexpr double least_noted_wait = 0.01;
  const Reliability& given = budget.reliability;
  const auto gpus = static_cast<double>(gpu_count);
  const double storage_gb_per_s =
      given.storage_gb_per_s.value_or(std::max(node_storage_gb_per_s, unit_storage_gb_per_s * gpus / unit_gpus));
  const double transfer_s = bytes / (storage_gb_per_s * 1e9);
  FailingRun run{.work_s = steps.hours * 3600,
                 .mtbf_s = given.gpu_mtbf_hours.value_or(fleet_gpu_mtbf_hours) * 3600 / gpus,
                 .restart_s = given.restart_minutes * 60 + transfer_s,
                 .stall_s = transfer_s,
                 .write_s = transfer_s};
  if (given.async_checkpoint) {
    run.stall_s = CostModel(cluster, "", gpu_count).host_copy(std::llround(bytes / gpus), true).device_s;
    run.write_s += run.stall_s;
  }
  const double most = std::ceil(steps.steps);
  const double checkpoints = given.checkpoint_minutes
                                 ? std::min(most, std::ceil(run.work_s / (*given.checkpoint_minutes * 60)))
                                 : best_checkpoint_count(run, most);
  const double seconds = expected_seconds(run, checkpoints);
  if (run.work_s / seconds < least_goodput && seconds > run.mtbf_s) return std::nullopt;
  CalendarTime time{.hours = seconds / 3600,
                    .gpu_hours = seconds / 3600 * gpus,
                    .goodput = run.work_s / seconds,
                    .failures = seconds / run.mtbf_s,
                    .checkpoint_bytes = bytes,
                    .checkpoint_write_s = run.write_s,
                    .checkpoint_stall_s = run.stall_s,
                    .assumption = assumption_of(given)};
  if (budget.gpu_hour_price) time.cost = time.gpu_hours * *budget.gpu_hour_price;
  if (checkpoints > 1) {
    time.checkpoint_interval_s = run.work_s / checkpoints;
    // A checkpoint waits until the last one is written.
    time.checkpoint_stall_s = std::max(run.stall_s, run.write_s - *time.checkpoint_interval_s);
    if (time.checkpoint_stall_s - run.stall_s > least_noted_wait * *time.checkpoint_interval_s) {
      time.assumption += fmt::format(" Storage cannot keep up: a write takes {}, so training waits for the last one.",
                                     human_seconds(run.write_s));
    }
  }
  return time;
}

std::string why_it_never_ends(const TrainingTime& steps, double bytes, Budget budget, Count gpus,
                              const Cluster& cluster) {
  const Given<double> minutes = std::exchange(budget.reliability.checkpoint_minutes, {});
  if (!minutes || !calendar_time(steps, bytes, budget, gpus, cluster)) return "it fails before it can restart and save";
  return fmt::format("it fails long before the next checkpoint is due (--checkpoint-minutes {:g})", *minutes);
}

}  // namespace

Workload padded_workload(Job job, Count length) {
  const Layout& layout = job.layout;
  const Count multiple = (layout.cp > 1 ? 2 * layout.cp : 1) * (layout.sequence_parallel ? layout.tp : 1);
  job.seq_len = std::min(job.seq_len, round_up(length, multiple));
  Warnings repeated;
  return make_workload(job, repeated);
}

Budget read_budget(OptionReader& in) {
  const Budget budget{
      .tokens = in.number({"tokens", "N", "Tokens in an epoch, such as 15T, to get the time to train"},
                          {.least = 1, .most = 1e20, .takes_suffix = true}),
      .samples = in.count({"samples", "N", "Sequences in an epoch, instead of --tokens"}),
      .epochs = in.number({"epochs", "X", "Passes over the data that --tokens or --samples gives"}, {1e-9, 1e9}, 1),
      .mean_length =
          in.count({"mean_length", "N",
                    "For padded sequences: the mean length that micro-batches are padded to. Memory is still "
                    "that of --seq-len"}),
      .gpu_hour_price =
          in.number({"gpu_hour_price", "X", "The price of one GPU for an hour, in any currency: adds the cost"}),
      .reliability = read_reliability(in)};
  if (in.has("tokens")) in.refuse_any({"samples"}, "cannot go with --tokens");
  if (!in.has("tokens") && !in.has("samples")) {
    constexpr std::string_view rule = "needs --tokens or --samples";
    in.refuse_any({"epochs", "mean_length", "gpu_hour_price"}, rule);
    in.refuse_group(specs_of<read_reliability>(), rule);
  }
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
    const Workload padded = padded_workload(*job, *length);
    time.step_time_s = predict_step_time_s(padded, costs_for(padded, cluster));
    time.mean_length = length;
    time.assumption = fmt::format(
        "Micro-batches are taken to be padded to {} tokens on average, which sets the time to train. Memory, step "
        "time, throughput and MFU are those of full sequences of {}.",
        with_commas(*length), with_commas(job->seq_len));
  }
  if (budget.epochs != 1) time.assumption.insert(0, fmt::format("These are {:g} epochs. ", budget.epochs));
  // An epoch of samples ends with a step of those that remain.
  time.steps = budget.epochs * (budget.samples ? std::ceil(real(*budget.samples) / real(job->global_batch))
                                               : *budget.tokens / step_tokens);
  time.hours = time.steps * time.step_time_s / 3600;
  time.gpu_hours = time.hours * real(prediction.gpus);
  if (budget.gpu_hour_price) time.cost = time.gpu_hours * *budget.gpu_hour_price;
  const Given<double>& stated_gib = budget.reliability.checkpoint_gib;
  if (!stated_gib && job == nullptr) {
    time.assumption += " A workload does not say what it saves: for the time with failures, give --checkpoint-gib.";
    return time;
  }
  const double bytes = stated_gib ? *stated_gib * gib : checkpoint_bytes(*job);
  time.with_failures = calendar_time(time, bytes, budget, prediction.gpus, cluster);
  if (!time.with_failures) {
    time.never_ends = why_it_never_ends(time, bytes, budget, prediction.gpus, cluster);
    time.assumption += " " + assumption_of(budget.reliability);
  }
  return time;
}

}  // namespace tutti
