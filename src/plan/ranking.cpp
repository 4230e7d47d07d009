#include "plan/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/parallel.hpp"
#include "frameworks/framework.hpp"
#include "plan/stage_split.hpp"

namespace tutti {
namespace {

constexpr double any_pace = std::numeric_limits<double>::infinity();

Workload quiet_workload(const Job& job) {
  Warnings of_layout;
  return make_workload(job, of_layout);
}

Count most_bytes(std::span<const MemoryPeak> peaks) { return std::ranges::max(peaks, {}, &MemoryPeak::bytes).bytes; }

}  // namespace

void Candidate::apply_to(Job& job) const {
  job.layout = layout;
  job.micro_batch = micro_batch;
  job.global_batch = global_batch;
  job.recompute = recompute;
  job.overlap = overlap;
  job.dispatcher = dispatch.dispatcher;
  job.ep_overlap = dispatch.ep_overlap;
}

Ranking::Ranking(const SearchSpace& space, const Cluster& cluster, const SearchSettings& settings)
    : space_(space),
      cluster_(cluster),
      settings_(settings),
      tight_cluster_(cluster),
      plan_{.headroom = space.headroom()} {
  tight_cluster_.device.memory_gib *= 1 - plan_.headroom.memory_margin;
  for (std::size_t draft = 0; draft < space.drafts(); ++draft) {
    costs_.emplace_back(cluster_, space.draft(draft).framework, space.gpus());
    tight_costs_.emplace_back(tight_cluster_, space.draft(draft).framework, space.gpus());
  }
}

Job Ranking::job_of(const Candidate& candidate) const {
  Job job = space_.draft(candidate.draft);
  candidate.apply_to(job);
  return job;
}

double Ranking::pace_to_beat() const {
  return settings_.exhaustive || std::ssize(best_) < settings_.top ? any_pace : (*best_.rbegin())->pace;
}

double Ranking::pace_to_beat(const Candidate& candidate) const {
  const auto rival = best_of_family_.find(candidate.family());
  if (settings_.exhaustive || rival == best_of_family_.end()) return pace_to_beat();
  return std::min(pace_to_beat(), rival->second->pace);
}

void Ranking::count_rejected(Rejection rejection, Count layouts) {
  RejectionCount& count = rejections_[rejection.reason];
  if (count.layouts == 0) count = {rejection.reason, 0, std::move(rejection.message)};
  count.layouts += layouts;
}

void Ranking::count_too_big(const Candidate& candidate, Count bytes, Count layouts) {
  const bool nearly = fits_in_memory(costs_[candidate.draft], bytes);
  count_rejected({nearly ? "leaves too little headroom" : "does not fit in memory", ""}, layouts);
  if (best_.empty() && settings_.find_nearest) too_big_.push_back(candidate);
}

double Ranking::least_time_of_any_split_s(const Candidate& candidate, const Parallelization& parts,
                                          const LayerCosts& layers) const {
  const CostModel& costs = tight_costs_[candidate.draft];
  return least_time_within_s(parts, layers, costs.memory_bytes() - costs.reserved_bytes(0));
}

bool Ranking::admit(Candidate& candidate, const Parallelization& parts, const LayerCosts& layers, Count layouts) {
  Bounds& bounds = candidate.bounds;
  bounds = lower_bounds(parts, layers);
  bool may_fit = has_headroom(candidate.draft, bounds.memory_bytes);
  if (!may_fit && candidate.may_shift) {
    const double shifted_s = least_time_of_any_split_s(candidate, parts, layers);
    may_fit = std::isfinite(shifted_s);
    bounds.step_time_s = std::max(bounds.step_time_s, shifted_s);
  }
  if (settings_.exhaustive || (may_fit && candidate.least_pace() <= pace_to_beat())) return true;
  if (may_fit) {
    count_outranked(layouts);
  } else {
    count_too_big(candidate, bounds.memory_bytes, layouts);
  }
  return false;
}

void Ranking::add(Candidate candidate) {
  waiting_.emplace(candidate.least_pace(), trials_.size());
  trials_.push_back({std::move(candidate), trials_.size()});
}

// One that is slower than `pace_to_beat` needs no check of its headroom.
void Ranking::evaluate(Trial& trial, double pace_to_beat) const {
  const Candidate& candidate = trial.candidate;
  const Job job = job_of(candidate);
  const Workload workload = quiet_workload(job);
  const std::vector<MemoryPeak> peaks = memory_peaks(workload);
  const std::optional<Job> imbalanced = space_.with_imbalance(candidate.draft, job);
  double least_pace = candidate.least_pace();
  trial.peak_bytes = most_bytes(peaks);
  if (has_headroom(candidate.draft, trial.peak_bytes)) {
    const auto sequences = static_cast<double>(job.global_batch);
    const auto limit_s = pace_to_beat < any_pace ? std::optional(pace_to_beat * sequences) : std::nullopt;
    trial.prediction = predict_within(limit_s, workload, costs_[candidate.draft], peaks);
    least_pace = trial.pace = trial.prediction ? trial.prediction->step_time_s / sequences : any_pace;
    if (!imbalanced || trial.pace > pace_to_beat) return;
    trial.peak_bytes = most_bytes(memory_peaks(quiet_workload(*imbalanced)));
    if (has_headroom(candidate.draft, trial.peak_bytes)) return;
    trial.prediction.reset();
  }
  Count mean_bytes = 0;
  for (const MemoryPeak& peak : peaks) mean_bytes += peak.bytes / std::ssize(peaks);
  if (!candidate.may_shift || !has_headroom(candidate.draft, mean_bytes)) return;
  Trial shifted{candidate, trial.serial};
  shifted.candidate.layout.stage_layers = best_split(imbalanced.value_or(job), tight_cluster_);
  shifted.candidate.may_shift = false;
  evaluate(shifted, pace_to_beat);
  // It stands in for the balanced split under that one's bounds, so that pruning cannot change the result.
  if (shifted.pace == any_pace || (shifted.prediction && shifted.pace >= least_pace)) trial = std::move(shifted);
}

void Ranking::place(Trial& trial) {
  if (trial.pace == any_pace) return count_outranked(1);
  if (!trial.prediction) return count_too_big(trial.candidate, trial.peak_bytes, 1);
  const auto outrank = [&](Trial* loser) {
    best_.erase(loser);
    if (std::exchange(loser->prediction, std::nullopt)) count_outranked(1);
  };
  if (!space_.limits().variants) {
    Trial*& rival = best_of_family_[trial.candidate.family()];
    if (rival != nullptr && Faster()(rival, &trial)) return outrank(&trial);
    if (rival != nullptr) outrank(rival);
    rival = &trial;
  }
  best_.insert(&trial);
  if (std::ssize(best_) > settings_.top) outrank(*best_.rbegin());
}

// Rounds have a fixed size, so that what is pruned does not depend on the threads' timing. A round takes only those
// that would be listed even if they took `promise` times their bound. False if there are none.
bool Ranking::run_round(std::size_t size, double promise) {
  std::vector<std::pair<Trial*, double>> round;
  for (; round.size() < size && !waiting_.empty() && promise * waiting_.top().first <= pace_to_beat(); waiting_.pop()) {
    Trial& trial = trials_[waiting_.top().second];
    const double to_beat = pace_to_beat(trial.candidate);
    if (trial.candidate.least_pace() <= to_beat) {
      round.emplace_back(&trial, to_beat);
    } else {
      count_outranked(1);
    }
  }
  parallel_for(round.size(), [&](std::size_t i) { evaluate(*round[i].first, round[i].second); });
  for (const auto& [trial, to_beat] : round) place(*trial);
  if (settings_.progress && !round.empty())
    settings_.progress(std::ssize(trials_) - std::ssize(waiting_), std::ssize(trials_));
  return !round.empty();
}

void Ranking::probe() {
  constexpr Count most_listed = 50;  // A long list is filled too late to prune by.
  constexpr double promise = 1.2;
  if (!settings_.exhaustive && settings_.top <= most_listed && !waiting_.empty()) run_round(1, promise);
}

PlannedLayout Ranking::smallest() {
  std::ranges::stable_sort(too_big_, {}, [](const Candidate& each) { return each.bounds.memory_bytes; });
  std::pair<Count, const Candidate*> least{std::numeric_limits<Count>::max(), nullptr};
  for (const Candidate& candidate : too_big_) {
    if (candidate.bounds.memory_bytes >= least.first) break;
    const Count bytes = most_bytes(memory_peaks(quiet_workload(job_of(candidate))));
    if (bytes < least.first) least = {bytes, &candidate};
  }
  const Job job = job_of(*least.second);
  return {job, predict(quiet_workload(job), cluster_)};
}

Plan Ranking::finish() {
  while (run_round(settings_.exhaustive ? 512 : 8, 1)) {
  }
  count_outranked(std::ssize(waiting_));
  for (Trial* trial : best_) plan_.layouts.push_back({job_of(trial->candidate), *std::move(trial->prediction)});
  if (best_.empty() && !too_big_.empty()) plan_.nearest = smallest();
  plan_.considered = std::ssize(best_) + plan_.outranked;
  for (auto& [reason, count] : rejections_) {
    plan_.considered += count.layouts;
    plan_.rejections.push_back(std::move(count));
  }
  return std::move(plan_);
}

}  // namespace tutti
