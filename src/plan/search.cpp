#include "plan/search.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"
#include "job/layer_split.hpp"
#include "plan/ranking.hpp"
#include "plan/stage_split.hpp"

namespace tutti {
namespace {

void sort_by_frequency(std::vector<RejectionCount>& rejections) {
  std::stable_sort(rejections.begin(), rejections.end(),
                   [](const auto& a, const auto& b) { return a.layouts > b.layouts; });
}

// Lists the jobs that bounds cannot rule out, for a Ranking to simulate. Experts have a dozen variants of overlap and
// dispatch, each with layers of its own, so their pipelines are first held to bounds that stand for many of those.
class Search {
 public:
  Search(const SearchSpace& space, const Model& model, const Cluster& cluster, const SearchSettings& settings)
      : space_(space), runs_(model), ranking_(space, cluster, settings) {}

  Plan run() {
    for (draft_ = 0; draft_ < space_.drafts(); ++draft_) {
      dense_layers_.clear();
      space_.for_each_layers(draft_, [this](Job& job) {
        consider_layers(job);
        ranking_.probe();
        ++layers_id_;
      });
    }
    Plan plan = ranking_.finish();
    sort_by_frequency(plan.rejections);
    return plan;
  }

 private:
  using Candidates = std::vector<Candidate>;

  // Jobs with the same layers.
  struct Sieve {
    Counted counted;
    Count weight;  // The variants that each stands for.
    JobChecker checker;
    std::optional<LayerCosts> layers;
    Candidates kept;
  };

  void consider_layers(Job& job) {
    Candidates open;
    space_.for_each_pipeline(draft_, job, [&](const Job& each) {
      open.push_back({draft_, layers_id_, each.layout, each.micro_batch, each.global_batch, each.recompute});
    });
    const std::vector<bool> overlaps = space_.overlaps(draft_);
    const auto sift = [&](const Candidates& candidates, bool overlap, SearchSpace::Dispatch dispatch, Sieve sieve) {
      for (Candidate candidate : candidates) {
        candidate.overlap = overlap;
        candidate.dispatch = dispatch;
        consider(std::move(candidate), job, sieve);
      }
      return std::move(sieve.kept);
    };
    if (job.model.has_experts()) {
      Count variants = 0;
      for (const bool overlap : overlaps) variants += std::ssize(space_.dispatches(draft_, job.layout, overlap));
      const SearchSpace::Dispatch plainest = space_.dispatches(draft_, job.layout, overlaps.front()).front();
      open = sift(open, overlaps.front(), plainest, {Counted::no_traffic, variants});
    }
    if (open.empty()) return;
    for (const bool overlap : overlaps) {
      const std::vector<SearchSpace::Dispatch> dispatches = space_.dispatches(draft_, job.layout, overlap);
      const Count kinds = std::ssize(dispatches);
      const bool has_other_traffic = kinds > 1 && job.layout.tp * job.layout.cp > 1;
      const Candidates kept =
          has_other_traffic ? sift(open, overlap, dispatches.front(), {Counted::no_dispatch, kinds}) : open;
      for (const SearchSpace::Dispatch& dispatch : dispatches) {
        for (Candidate& candidate : sift(kept, overlap, dispatch, {Counted::all, 1}))
          ranking_.add(std::move(candidate));
      }
    }
  }

  // Each GPU has its share of all layers' work, whatever the pipeline.
  bool is_too_slow(const Job& job, const LayerCosts& layers) const {
    const Count sequences = job.micro_batch * space_.gpus() / (job.layout.tp * job.layout.cp);
    return layers.least_time_s() / static_cast<double>(sequences) > ranking_.pace_to_beat();
  }

  void consider(Candidate candidate, Job& job, Sieve& sieve) {
    if (sieve.layers && is_too_slow(job, *sieve.layers)) return ranking_.count_outranked(sieve.weight);
    candidate.apply_to(job);
    const Framework& framework = framework_named(job.framework);
    std::optional<Rejection> rejection = space_.check(job);
    if (!rejection) rejection = sieve.checker.check(job);
    std::optional<Parallelization> parts;
    if (!rejection) parts = framework.parallelize(job, sieve.checker.implementation().tree);
    if (!rejection && framework.fails_to_start != nullptr) rejection = framework.fails_to_start(job, parts->pipeline);
    if (rejection) {
      // A setting may need another variant than the plainest.
      if (sieve.weight > 1 && !job.settings.entries().empty()) return sieve.kept.push_back(std::move(candidate));
      return ranking_.count_rejected(*std::move(rejection), sieve.weight);
    }
    if (!sieve.layers) {
      sieve.layers.emplace(job, sieve.checker.implementation(), parts->pipeline.checkpointing, ranking_.costs(draft_),
                           sieve.counted, job.model.has_experts() ? &dense_layers_ : nullptr);
    }
    std::optional<Candidate> balanced = add_balanced_split(candidate, job, *parts, *sieve.layers);
    if (ranking_.admit(candidate, *parts, *sieve.layers, sieve.weight)) sieve.kept.push_back(std::move(candidate));
    if (balanced) consider(*std::move(balanced), job, sieve);
  }

  // Once for each pipeline. Nothing if that is the even split, the split is not searched, or none could be listed.
  std::optional<Candidate> add_balanced_split(Candidate& even, const Job& job, const Parallelization& parts,
                                              const LayerCosts& layers) const {
    if (std::exchange(even.is_split, true) || job.layout.pp == 1 || space_.holds_split() ||
        !framework_named(job.framework).abilities.own_split || refines(job, "stage_layers")) {
      return std::nullopt;
    }
    const double limit_s = ranking_.pace_to_beat() * static_cast<double>(job.global_batch);
    if (ranking_.least_time_of_any_split_s(even, parts, layers) > limit_s) return std::nullopt;
    const Pipeline& pipeline = parts.pipeline;
    Candidate balanced = even;
    balanced.layout.stage_layers = *balanced_split(layers, runs_, pipeline);
    const bool differs = with_end_layers(balanced.layout.stage_layers, layers.tree()) != pipeline.chunk_layers;
    // Interleaving loads the stages almost alike, so there is little to gain from it there.
    (differs ? balanced : even).may_shift = job.layout.vpp == 1 || space_.wants_best_split();
    return differs ? std::optional(std::move(balanced)) : std::nullopt;
  }

  const SearchSpace& space_;
  LayerRuns runs_;
  Ranking ranking_;
  DenseLayerCosts dense_layers_;  // Of this draft.
  std::size_t draft_ = 0;
  Count layers_id_ = 0;
};

}  // namespace

Plan try_plan(const SearchOptions& options, const Model& model, const Cluster& cluster, const SearchSettings& settings,
              Warnings& warnings) {
  try {
    const SearchSpace space(options, model, cluster, warnings);
    return Search(space, model, cluster, settings).run();
  } catch (const InputError& error) {
    return {.considered = 1, .rejections = {{"the options do not suit the GPUs", 1, error.what()}}};
  }
}

Plan make_plan(const SearchOptions& options, const Model& model, const Cluster& cluster, const SearchSettings& settings,
               Warnings& warnings) {
  const SearchSpace space(options, model, cluster, warnings);
  Plan plan = Search(space, model, cluster, settings).run();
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
  if (more.headroom.memory_margin + more.headroom.routing_imbalance > 0) plan.headroom = more.headroom;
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
