#include "plan/search.hpp"

#include <algorithm>
#include <map>
#include <memory>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/parallel.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"
#include "job/layer_split.hpp"
#include "plan/bounds.hpp"
#include "plan/stage_split.hpp"

namespace tutti {
namespace {

constexpr std::string_view too_big = "does not fit in memory";

// A valid job, as its differences from a draft.
struct Candidate {
  std::size_t draft;
  Layout layout;
  Count micro_batch;
  Count global_batch;
  Recompute recompute;
  Bounds bounds;
  bool may_shift = false;  // If it overflows, layers are moved off the full stages.
  double step_time_s = 0;  // These two once evaluated; the time only if it fits.
  Count peak_bytes = 0;
  std::shared_ptr<const Prediction> prediction;  // If it was evaluated in full.

  Count least_bytes() const { return may_shift ? bounds.mean_memory_bytes : bounds.memory_bytes; }
  double least_pace() const { return bounds.step_time_s / static_cast<double>(global_batch); }
  double pace() const { return step_time_s / static_cast<double>(global_batch); }
};

void sort_by_frequency(std::vector<RejectionCount>& rejections) {
  std::stable_sort(rejections.begin(), rejections.end(),
                   [](const auto& a, const auto& b) { return a.layouts > b.layouts; });
}

class Search {
 public:
  Search(const SearchSpace& space, const Cluster& cluster, const SearchSettings& settings)
      : space_(space), cluster_(cluster), settings_(settings) {}

  Plan run() {
    costs_.reserve(space_.drafts());
    for (std::size_t draft = 0; draft < space_.drafts(); ++draft) {
      costs_.emplace_back(cluster_, space_.draft(draft).framework, space_.gpus());
      space_.for_each(draft, [this](Job& job, bool new_layers) { consider(job, new_layers); });
    }
    std::vector<Candidate*> hopeful;
    for (Candidate& candidate : candidates_) {
      if (settings_.exhaustive || fits_in_memory(costs_[candidate.draft], candidate.least_bytes()))
        hopeful.push_back(&candidate);
    }
    std::stable_sort(hopeful.begin(), hopeful.end(),
                     [](const Candidate* a, const Candidate* b) { return a->least_pace() < b->least_pace(); });
    const std::vector<Candidate*> best = rank(hopeful);

    plan_.layouts.resize(best.size());
    parallel_for(best.size(), [&](std::size_t i) { plan_.layouts[i] = planned(*best[i]); });
    const auto overflows = [](const Candidate* candidate) {
      return candidate->peak_bytes > 0 && candidate->step_time_s == 0;
    };
    const Count too_large =
        std::ssize(candidates_) - std::ssize(hopeful) + std::count_if(hopeful.begin(), hopeful.end(), overflows);
    if (too_large > 0) rejections_[too_big] = {too_big, too_large, ""};
    plan_.outranked = std::ssize(candidates_) - too_large - std::ssize(best);
    if (best.empty() && !candidates_.empty() && settings_.find_nearest) plan_.nearest = planned(smallest());
    for (auto& [reason, count] : rejections_) plan_.rejections.push_back(std::move(count));
    sort_by_frequency(plan_.rejections);
    return std::move(plan_);
  }

 private:
  void consider(Job& job, bool new_layers) {
    if (new_layers) {
      layers_.reset();
      checker_ = {};
    }
    if (!admit(job)) return;
    const bool may_split = job.layout.pp > 1 && !space_.holds_split() &&
                           framework_named(job.framework).abilities.own_split && !refines(job, "stage_layers");
    if (!may_split) return;
    job.layout.stage_layers = *balanced_split(*layers_, job);
    if (job.layout.stage_layers != even_split(job.model, job.layout.chunks())) admit(job);
    // Interleaving loads the stages almost alike, so there is little to gain from it there.
    candidates_.back().may_shift = job.layout.vpp == 1 || space_.wants_best_split();
  }

  bool admit(const Job& job) {
    ++plan_.considered;
    std::optional<Rejection> rejection = space_.check(job);
    if (!rejection) rejection = checker_.check(job);
    if (rejection) {
      RejectionCount& count = rejections_[rejection->reason];
      if (count.layouts++ == 0) count = {rejection->reason, 1, std::move(rejection->message)};
      return false;
    }
    const Implementation& implementation = checker_.implementation();
    const Parallelization parallelization = framework_named(job.framework).parallelize(job, implementation.tree);
    if (!layers_) layers_.emplace(job, implementation, parallelization.pipeline.checkpointing, costs_.back());
    const Bounds bounds = lower_bounds(parallelization, *layers_);
    candidates_.push_back({costs_.size() - 1, job.layout, job.micro_batch, job.global_batch, job.recompute, bounds});
    return true;
  }

  Job job_of(const Candidate& candidate) const {
    Job job = space_.draft(candidate.draft);
    job.layout = candidate.layout;
    job.micro_batch = candidate.micro_batch;
    job.global_batch = candidate.global_batch;
    job.recompute = candidate.recompute;
    return job;
  }

  PlannedLayout planned(const Candidate& candidate) const {
    const Job job = job_of(candidate);
    Warnings of_layout;
    return {job, candidate.prediction ? *candidate.prediction : predict(make_workload(job, of_layout), cluster_)};
  }

  // `in_full` keeps the whole prediction, which costs more than the step time alone and less than a second simulation.
  void evaluate(Candidate& candidate, bool in_full) const {
    Warnings of_loser;
    const Job job = job_of(candidate);
    const Workload workload = make_workload(job, of_loser);
    const std::vector<MemoryPeak> peaks = memory_peaks(workload);
    Count mean_bytes = 0;
    for (const MemoryPeak& peak : peaks) {
      candidate.peak_bytes = std::max(candidate.peak_bytes, peak.bytes);
      mean_bytes += peak.bytes / job.layout.pp;
    }
    const CostModel& costs = costs_[candidate.draft];
    if (fits_in_memory(costs, candidate.peak_bytes)) {
      if (in_full) candidate.prediction = std::make_shared<const Prediction>(predict(workload, costs, peaks));
      candidate.step_time_s = in_full ? candidate.prediction->step_time_s : predict_step_time_s(workload, costs);
    } else if (candidate.may_shift && fits_in_memory(costs, mean_bytes)) {
      Candidate shifted = candidate;
      shifted.layout.stage_layers = best_split(job, cluster_);
      shifted.may_shift = false;
      shifted.peak_bytes = 0;
      evaluate(shifted, in_full);
      // It stands in for the balanced split under that one's bounds, so that pruning cannot change the result.
      if (shifted.step_time_s >= candidate.bounds.step_time_s && fits_in_memory(costs, candidate.least_bytes()))
        candidate = shifted;
    }
  }

  // Works in rounds of a fixed size, so that what is pruned does not depend on the threads' timing.
  std::vector<Candidate*> rank(std::span<Candidate* const> by_bound) const {
    const std::size_t round_size = settings_.exhaustive ? 512 : 32;
    const auto faster = [](const Candidate* a, const Candidate* b) {
      return a->pace() != b->pace() ? a->pace() < b->pace() : a < b;
    };
    std::vector<Candidate*> best;
    for (std::size_t done = 0; done < by_bound.size();) {
      std::span<Candidate* const> round = by_bound.subspan(done, std::min(round_size, by_bound.size() - done));
      while (!settings_.exhaustive && std::ssize(best) == settings_.top && !round.empty() &&
             round.back()->least_pace() > best.back()->pace()) {
        round = round.first(round.size() - 1);
      }
      if (round.empty()) break;
      const auto free_places = static_cast<std::size_t>(settings_.top) - best.size();
      parallel_for(round.size(), [&](std::size_t i) { evaluate(*round[i], i < free_places); });
      for (Candidate* candidate : round) {
        if (candidate->step_time_s > 0)
          best.insert(std::upper_bound(best.begin(), best.end(), candidate, faster), candidate);
      }
      if (std::ssize(best) > settings_.top) best.resize(settings_.top);
      done += round.size();
      if (settings_.progress) settings_.progress(static_cast<Count>(done), std::ssize(by_bound));
    }
    return best;
  }

  const Candidate& smallest() {
    std::stable_sort(candidates_.begin(), candidates_.end(),
                     [](const auto& a, const auto& b) { return a.bounds.memory_bytes < b.bounds.memory_bytes; });
    const Candidate* least = nullptr;
    for (Candidate& candidate : candidates_) {
      if (least != nullptr && candidate.bounds.memory_bytes >= least->peak_bytes) break;
      if (candidate.peak_bytes == 0) evaluate(candidate, false);
      if (least == nullptr || candidate.peak_bytes < least->peak_bytes) least = &candidate;
    }
    return *least;
  }

  const SearchSpace& space_;
  const Cluster& cluster_;
  const SearchSettings& settings_;
  std::vector<CostModel> costs_;  // By draft.
  JobChecker checker_;            // These two serve all layouts with the same layers.
  std::optional<LayerCosts> layers_;
  std::vector<Candidate> candidates_;
  std::map<std::string_view, RejectionCount> rejections_;
  Plan plan_;
};

}  // namespace

Plan try_plan(const SearchOptions& options, const Model& model, const Cluster& cluster, const SearchSettings& settings,
              Warnings& warnings) {
  try {
    const SearchSpace space(options, model, cluster, warnings);
    return Search(space, cluster, settings).run();
  } catch (const InputError& error) {
    return {.considered = 1, .rejections = {{"the options do not suit the GPUs", 1, error.what()}}};
  }
}

Plan make_plan(const SearchOptions& options, const Model& model, const Cluster& cluster, const SearchSettings& settings,
               Warnings& warnings) {
  const SearchSpace space(options, model, cluster, warnings);
  Plan plan = Search(space, cluster, settings).run();
  if (const Given<Count>& dp = options.job.dp; plan.considered == 0 && dp && space.gpus() % *dp != 0) {
    dp.reject(fmt::format("does not divide the {} GPUs; nearest valid: --dp {}", space.gpus(),
                          nearest_divisors(space.gpus(), *dp)));
  }
  if (plan.considered == 0) fail("no layout of {} GPUs meets the degrees and limits given", with_commas(space.gpus()));
  if (plan.layouts.empty() && !plan.nearest) {
    fail("none of the {} layouts is valid. Most often, as here: {}", with_commas(plan.considered),
         plan.rejections.front().example);
  }
  return plan;
}

void merge_into(Plan& plan, Plan more) {
  for (PlannedLayout& layout : more.layouts) plan.layouts.push_back(std::move(layout));
  plan.considered += more.considered;
  plan.outranked += more.outranked;
  for (RejectionCount& count : more.rejections) {
    const auto same = [&](const RejectionCount& known) { return known.reason == count.reason; };
    const auto known = std::find_if(plan.rejections.begin(), plan.rejections.end(), same);
    if (known == plan.rejections.end()) {
      plan.rejections.push_back(std::move(count));
    } else {
      known->layouts += count.layouts;
    }
  }
  sort_by_frequency(plan.rejections);
  if (more.nearest &&
      (!plan.nearest || more.nearest->prediction.peak_memory_gib < plan.nearest->prediction.peak_memory_gib)) {
    plan.nearest = std::move(more.nearest);
  }
  if (!plan.layouts.empty()) plan.nearest.reset();
}

Options layout_options(const Job& job, bool with_batch) {
  Options chosen;
  const Options all = options_of(job);
  for (const Options::Entry& entry : all.entries()) {
    const bool no_bearing = (entry.name == "ep" || entry.name == "etp") && !job.model.has_experts();
    const bool varied = is_searched_option(entry.name) && !no_bearing;
    if (entry.name == "framework" || varied || (with_batch && entry.name == "global_batch"))
      chosen.add(entry.name, entry.value);
  }
  return chosen;
}

}  // namespace tutti
