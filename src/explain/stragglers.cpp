// Compute that is spread unevenly: over the workers of a stage, over the stages, or over the batches.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/statistics.hpp"
#include "base/units.hpp"
#include "explain/suspects.hpp"

namespace tutti::explain {
namespace {

constexpr std::size_t least_steps = 3;  // To tell a worker's level from its noise.

struct SlowWorker {
  Index worker = 0;
  double ratio = 1;
  Count slower_steps = 0;
  std::vector<Index> steps;  ///< In which it is taken to be slow. The times are medians of those.
  OwnTime own_s{};
  OwnTime peers_s{};
};

/// Logarithms of the time that each worker took for itself in each step, less what it owes to having more FLOPs.
std::vector<std::vector<double>> log_times(const MeasuredRun& run, std::span<const Index> peers) {
  constexpr double shortest_s = 1e-9;
  std::vector<std::vector<double>> logs(peers.size());
  for (std::size_t step = 0; step < run.steps(); ++step) {
    std::vector<double> flops;
    for (const Index worker : peers) flops.push_back(run.workers[worker].steps[step].gemm_flops);
    const double usual_flops = lower_median_of(flops);
    for (std::size_t i = 0; i < peers.size(); ++i) {
      const OwnTime& own_s = run.workers[peers[i]].steps[step].own_s;
      const double work = usual_flops > 0 ? std::max(1.0, flops[i] / usual_flops) : 1;
      logs[i].push_back(std::log((own_s[Activity::compute] / work) + own_s[Activity::host] + shortest_s));
    }
  }
  return logs;
}

/// A worker is slow if it is behind its stage's typical worker by more than healthy devices differ in three steps of
/// four, and in the median step by more than the noise from step to step explains. Of very few steps, the noise is that
/// among the workers. On a GPU it is also slow for a while, if each of several steps is beyond the noise.
std::vector<SlowWorker> slow_among(const Evidence& evidence, std::span<const Index> peers) {
  const double least_ratio = evidence.on_cpu() ? 1.3 : 1.1;  // Cores are shared with other processes, and GPUs are not.
  constexpr double least_ratio_without_noise = 1.5;
  constexpr double deviations = 4;
  constexpr std::size_t least_peers = 4;
  const std::size_t steps = evidence.run.steps();
  std::vector<std::vector<double>> behind = log_times(evidence.run, peers);
  std::vector<std::vector<double>> from_mean = behind;
  std::vector<double> quickest;
  quickest.reserve(peers.size());
  for (const std::vector<double>& own : behind) quickest.push_back(std::ranges::min(own));
  const double usual_quickest = lower_median_of(quickest);
  for (std::size_t step = 0; step < steps; ++step) {
    std::vector<double> all;
    all.reserve(peers.size());
    for (const std::vector<double>& own : behind) all.push_back(own[step]);
    const double typical = lower_median_of(all);
    const double mean = mean_of(all);
    for (std::vector<double>& own : behind) own[step] -= typical;
    for (std::vector<double>& own : from_mean) own[step] -= mean;
  }
  std::vector<double> levels;
  std::vector<double> changes;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    levels.push_back(median_of(behind[i]));
    for (std::size_t step = 1; step < steps; ++step) changes.push_back(from_mean[i][step] - from_mean[i][step - 1]);
  }
  const auto count = static_cast<double>(peers.size());
  const double least_level = steps >= least_steps ? deviations * noise_of(changes) *
                                                        std::sqrt(count / (count - 1) / static_cast<double>(steps))
                             : peers.size() >= least_peers ? deviations * noise_of(levels)
                                                           : std::log(least_ratio_without_noise);
  std::vector<Index> all_steps(steps);
  std::iota(all_steps.begin(), all_steps.end(), 0);
  const double least_of_one_step = std::max(std::log(least_ratio), steps > 1 ? deviations * noise_of(changes) : 0);
  std::vector<SlowWorker> slow;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    // Other processes come and go, and a CPU that they merely disturb has steps at full speed.
    if (evidence.on_cpu() && quickest[i] - usual_quickest < std::log(least_ratio)) continue;
    std::vector<Index> late = all_steps;
    std::erase_if(late, [&](Index step) { return behind[i][step] <= least_of_one_step; });
    const std::vector<double> when_late = picked(behind[i], late);
    std::ranges::sort(behind[i]);
    if (levels[i] >= least_level && quantile(behind[i], 0.25) >= std::log(least_ratio)) {
      slow.push_back({peers[i], std::exp(levels[i]),
                      std::ranges::count_if(behind[i], [&](double each) { return each > levels[i] / 4; }), all_steps});
    } else if (!evidence.on_cpu() && late.size() >= std::max(least_steps, steps / 4)) {
      slow.push_back({peers[i], std::exp(median_of(when_late)), std::ssize(late), late});
    }
  }
  for (const Activity activity : {Activity::launch, Activity::host, Activity::compute}) {
    std::vector<double> usual_s;
    for (const Index worker : peers) usual_s.push_back(median_of(by_step(evidence.run.workers[worker], activity)));
    const double peers_s = lower_median_of(usual_s);
    for (SlowWorker& each : slow) {
      each.own_s[activity] = median_of(picked(by_step(evidence.run.workers[each.worker], activity), each.steps));
      each.peers_s[activity] = peers_s;
    }
  }
  return slow;
}

/// A sentence, if a profile leaves open whether the worker's GPU is slow or has more to do.
std::string_view doubt_of_more_work(const MeasuredRun& run, const Worker& worker) {
  constexpr double least_share = 0.05;
  constexpr double alike = 1.03;
  if (run.source != MeasuredRun::Source::device_profile) return "";
  if (worker.steps.front().gemm_flops == 0) return " Without the GEMMs' shapes, it may as well have more tokens.";
  const MeanStep own = mean_step(run, {&worker, 1});
  const std::vector<Index> peers = workers_by_stage(run).at(worker.stage);
  for (const KernelKind kind : {KernelKind::gemm, KernelKind::attention}) {
    const auto index = static_cast<std::size_t>(kind);
    std::vector<double> usual_s;
    usual_s.reserve(peers.size());
    for (const Index peer : peers) usual_s.push_back(mean_step(run, {&run.workers[peer], 1}).kind_s.at(index));
    const double own_s = own.kind_s.at(index);
    if (own_s > least_share * own.own_s[Activity::compute] && own_s < alike * lower_median_of(usual_s))
      return " Only some of its kernels take longer, so it may as well have more work, such as a busy expert's.";
  }
  return "";
}

Cause cause_of_slow_workers(const Evidence& evidence, const std::vector<SlowWorker>& slow) {
  const SlowWorker& worst = slow.front();
  Cause cause{.kind = CauseKind::worker};
  for (const SlowWorker& each : slow) cause.workers.push_back(each.worker);
  const auto excess_s = [&](Activity activity) { return worst.own_s[activity] - worst.peers_s[activity]; };
  const bool idles = excess_s(Activity::host) > excess_s(Activity::compute);
  const Activity activity = idles ? Activity::host : Activity::compute;
  const std::span<const Index> workers = cause.workers;
  cause.finding =
      fmt::format("{} is slow: it {} for {} a step where its peers take {}, and is behind them in {} of {}.",
                  capitalised(name_workers(evidence.run, workers.first(1))), idles ? "waits for its host" : "computes",
                  human_seconds(worst.own_s[activity]), human_seconds(worst.peers_s[activity]), worst.slower_steps,
                  counted(static_cast<Count>(evidence.run.steps()), "step"));
  if (!idles) cause.finding += doubt_of_more_work(evidence.run, evidence.run.workers[worst.worker]);
  if (slow.size() > 1)
    cause.finding += fmt::format(" {} {} slow too.", capitalised(name_workers(evidence.run, workers.subspan(1))),
                                 slow.size() > 2 ? "are" : "is");
  if (evidence.run.steps() < least_steps) cause.finding += " So few steps cannot rule out a long batch or a pause.";
  cause.advice = idles || evidence.on_cpu() ? "Look for other processes on its cores, for its CPU binding and clocks, "
                                              "and for work that only it does, such as logging."
                                            : "Look at its GPU's clocks, temperature and other processes (nvidia-smi "
                                              "-q), run `tutti diagnose` on its host, or replace the host.";
  return cause;
}

double correlation_of(const std::vector<double>& xs, const std::vector<double>& ys) {
  constexpr std::size_t least_pairs = 6;
  if (xs.size() < least_pairs) return 0;
  const double mean_x = mean_of(xs);
  const double mean_y = mean_of(ys);
  double both = 0;
  double of_x = 0;
  double of_y = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    both += (xs[i] - mean_x) * (ys[i] - mean_y);
    of_x += (xs[i] - mean_x) * (xs[i] - mean_x);
    of_y += (ys[i] - mean_y) * (ys[i] - mean_y);
  }
  constexpr double least_variance = 1e-4;  // What varies by under 1% explains nothing.
  return std::min(of_x, of_y) > least_variance * static_cast<double>(xs.size()) ? both / std::sqrt(of_x * of_y) : 0;
}

/// Of a micro-batch's forward pass with its backward pass on the next stage, whose hardware is another's. Without a
/// next stage, only what varies about each worker's own level counts.
double correlation_of_passes(const MeasuredRun& run, Times relative) {
  const Count stages = std::ranges::max(run.workers, {}, &Worker::stage).stage + 1;
  const auto by_worker = timings_by(run, [&](const Timing& timing) {
    return stages == 1 && timing.activity == Activity::compute ? std::optional(timing.worker) : std::nullopt;
  });
  for (const auto& [worker, indices] : by_worker) {
    const double level = mean_of(picked(relative, indices));
    for (const Index index : indices) relative[index] /= level;
  }
  const auto pairs = timings_by(run, [&](const Timing& timing) {
    const Worker& worker = run.workers[timing.worker];
    const bool forward = timing.label == "forward";
    const std::tuple key(timing.step, worker.dp, (worker.stage + (forward ? 1 : 0)) % stages, timing.ordinal);
    return forward || timing.label == "backward" ? std::optional(key) : std::nullopt;
  });
  std::vector<double> firsts;
  std::vector<double> seconds;
  for (const auto& [key, both] : pairs) {
    if (both.size() != 2) continue;
    firsts.push_back(relative[both[0]]);
    seconds.push_back(relative[both[1]]);
  }
  return correlation_of(firsts, seconds);
}

/// Of a worker's compute in a step with a measure of its work, each relative to its stage's mean.
template <typename WorkOf>
double correlation_with_work(const MeasuredRun& run, const Times& relative, WorkOf work_of) {
  std::vector<double> works;
  std::vector<double> times;
  for (const auto& [stage, peers] : workers_by_stage(run)) {
    const std::size_t first = works.size();
    for (const Index worker : peers) {
      for (const WorkerStep& step : run.workers[worker].steps) {
        works.push_back(work_of(step));
        times.push_back(relative[step.timing_of({Activity::compute})]);
      }
    }
    const std::span<double> own = std::span(works).subspan(first);
    const double mean = mean_of(own);
    for (double& work : own) work = mean > 0 ? work / mean : 1;
  }
  return correlation_of(works, times);
}

/// What shows that it is the data that makes compute vary; empty if nothing does.
std::string sign_of_uneven_data(const MeasuredRun& run, const Times& relative) {
  constexpr double least_correlation = 0.7;
  if (run.source == MeasuredRun::Source::timers)
    return correlation_of_passes(run, relative) >= least_correlation
               ? "a micro-batch that is slow in one pass is slow in the others"
               : "";
  if (correlation_with_work(run, relative, [](const WorkerStep& step) { return step.gemm_flops; }) >= least_correlation)
    return "it follows the size of the GEMMs";
  // Packed sequences keep the GEMMs as they are. On a CPU, any operator may seem long for having been interrupted.
  const auto attention_share = [](const WorkerStep& step) {
    const double attention_s = step.kind_s[static_cast<std::size_t>(KernelKind::attention)];
    return attention_s > 0 ? attention_s / step.own_s[Activity::compute] : 0;
  };
  const bool on_device = run.source == MeasuredRun::Source::device_profile;
  return on_device && correlation_with_work(run, relative, attention_share) >= least_correlation
             ? "it is attention that varies"
             : "";
}

}  // namespace

void suspect_workers(Evidence& evidence) {
  const MeasuredRun& run = evidence.run;
  std::vector<SlowWorker> slow;
  for (const auto& [stage, peers] : workers_by_stage(run)) {
    if (peers.size() > 1) std::ranges::copy(slow_among(evidence, peers), std::back_inserter(slow));
  }
  if (slow.empty()) return;
  std::ranges::stable_sort(slow, std::greater<>(), &SlowWorker::ratio);
  // They are mended together, since each hides the others.
  std::vector<const SlowWorker*> by_worker(run.workers.size());
  for (const SlowWorker& each : slow) by_worker[each.worker] = &each;
  Times mended = measured_times(run);
  for (Index index = 0; index < mended.size(); ++index) {
    const Activity activity = run.timings[index].activity;
    const SlowWorker* own = activity < Activity::call ? by_worker[run.timings[index].worker] : nullptr;
    if (own != nullptr && std::ranges::binary_search(own->steps, run.timings[index].step) &&
        own->own_s[activity] > own->peers_s[activity])
      mended[index] *= own->peers_s[activity] / own->own_s[activity];
  }
  evidence.suspects.push_back({cause_of_slow_workers(evidence, slow), std::move(mended)});
}

void suspect_stage(Evidence& evidence) {
  const double least_ratio = evidence.on_cpu() ? 1.2 : 1.05;
  const MeasuredRun& run = evidence.run;
  const std::map<Count, std::vector<Index>> stages = workers_by_stage(run);
  std::map<Count, double> loads_s;
  double mean_s = 0;
  for (const auto& [stage, peers] : stages) {
    std::vector<double> usual_s;
    for (const Index worker : peers) usual_s.push_back(median_of(by_step(run.workers[worker], Activity::compute)));
    loads_s[stage] = lower_median_of(std::move(usual_s));
    mean_s += loads_s[stage] / static_cast<double>(stages.size());
  }
  const auto [stage, load_s] = *std::ranges::max_element(loads_s, {}, [](const auto& each) { return each.second; });
  if (load_s <= least_ratio * mean_s) return;
  Times mended = measured_times(run);
  for (Index index = 0; index < mended.size(); ++index) {
    const double own_s = loads_s[run.workers[run.timings[index].worker].stage];
    if (run.timings[index].activity == Activity::compute && own_s > 0) mended[index] *= mean_s / own_s;
  }
  const auto others = static_cast<double>(stages.size() - 1);
  Cause cause{.kind = CauseKind::stage,
              .finding = fmt::format(
                  "Stage {} has too much work: it computes for {} a step, and the other stages for {} on average.",
                  stage, human_seconds(load_s), human_seconds(mean_s - ((load_s - mean_s) / others))),
              .advice = "Move layers from it to the other stages; `tutti predict --stage-layers best` finds a split.",
              .stage = stage};
  const std::vector<Index>& peers = stages.at(stage);
  const std::string& host = run.workers[peers.front()].host;
  const auto is_there = [&](Index worker) { return run.workers[worker].host == host; };
  if (peers.size() == 1) {
    cause.finding +=
        fmt::format(" Only {} was measured there, so it may be that worker which is slow.", name_workers(run, peers));
  } else if (!host.empty() && std::ranges::all_of(peers, is_there)) {
    cause.finding += fmt::format(" All of it is on {:.80}, so it may be that host which is slow.", host);
  }
  evidence.suspects.push_back({std::move(cause), std::move(mended)});
}

void suspect_data(Evidence& evidence) {
  const MeasuredRun& run = evidence.run;
  const Suspect* workers = evidence.find(CauseKind::worker);
  Times mended = measured_times(run);
  const Times& levelled = workers != nullptr ? workers->mended : mended;
  Times relative(mended.size(), 1);
  std::vector<double> spread;
  const auto places = timings_by(run, [&](const Timing& timing) {
    const std::tuple place(run.workers[timing.worker].stage, timing.kind, timing.ordinal);
    return timing.activity == Activity::compute ? std::optional(place) : std::nullopt;
  });
  for (const auto& [place, indices] : places) {
    const double mean_s = mean_of(picked(levelled, indices));
    for (const Index index : indices) {
      if (levelled[index] > 0) relative[index] = levelled[index] / mean_s;
      if (run.timings[index].label != "optimizer") spread.push_back(relative[index]);
    }
  }
  const std::string sign = sign_of_uneven_data(run, relative);
  if (sign.empty()) return;
  for (Index index = 0; index < mended.size(); ++index) mended[index] /= relative[index];
  const auto [least, most] = std::ranges::minmax(spread);
  evidence.suspects.push_back(
      {{.kind = CauseKind::data,
        .finding = fmt::format("The data is uneven: {} takes from {:.2f} to {:.2f} times its mean, and {}. The others "
                               "wait for whoever has most.",
                               run.source == MeasuredRun::Source::timers ? "a pass" : "a rank's compute in a step",
                               least, most, sign),
        .advice = "Pack or sort the sequences so that micro-batches and replicas get the same number of tokens and the "
                  "same sum of squared lengths."},
       std::move(mended)});
}

}  // namespace tutti::explain
