#pragma once

#include <deque>
#include <map>
#include <queue>
#include <set>
#include <tuple>

#include "plan/bounds.hpp"
#include "plan/search.hpp"

namespace tutti {

/// A job, as its differences from a draft. Its pace is its step time for each sequence.
struct Candidate {
  std::size_t draft;
  Count layers_id;  ///< Equal for the jobs of one visit of `SearchSpace::for_each_layers`.
  Layout layout;
  Count micro_batch;
  Count global_batch;
  Recompute recompute;
  bool overlap = false;
  SearchSpace::Dispatch dispatch{};
  bool is_split = false;   ///< The search has seen to its balanced split.
  bool may_shift = false;  ///< If it overflows, layers are moved off the full stages.
  Bounds bounds;

  void apply_to(Job& job) const;
  double least_pace() const { return bounds.step_time_s / static_cast<double>(global_batch); }
  /// What its variants share.
  auto family() const {
    return std::tuple(layers_id, layout.pp, global_batch, layout.zero_stage, layout.offload, layout.shard_group);
  }
};

/// Simulates candidates in the order of their bounds, keeps the fastest, and counts the rest.
class Ranking {
 public:
  /// All must outlive it.
  Ranking(const SearchSpace& space, const Cluster& cluster, const SearchSettings& settings);
  Ranking(const Ranking&) = delete;
  Ranking& operator=(const Ranking&) = delete;
  ~Ranking() = default;

  const CostModel& costs(std::size_t draft) const { return costs_[draft]; }
  /// No slower layout will be listed.
  double pace_to_beat() const;

  /// Infinite if none fits.
  double least_time_of_any_split_s(const Candidate& candidate, const Parallelization& parts,
                                   const LayerCosts& layers) const;

  void count_outranked(Count layouts) { plan_.outranked += layouts; }
  void count_rejected(Rejection rejection, Count layouts);
  /// Gives a valid candidate its bounds. False if they rule it out, and it is then counted as so many layouts.
  bool admit(Candidate& candidate, const Parallelization& parts, const LayerCosts& layers, Count layouts);
  void add(Candidate candidate);

  /// Simulates a few that promise most, so that `pace_to_beat` falls while the search goes on.
  void probe();
  Plan finish();

 private:
  struct Trial {
    Candidate candidate;
    std::size_t serial;
    Count peak_bytes = 0;                  ///< Once evaluated; under the imbalance if that makes it overflow.
    std::optional<Prediction> prediction;  ///< If it fits.
    double pace = 0;                       ///< Infinite if the simulator gave up on it, as too slow.
  };
  struct Faster {
    bool operator()(const Trial* a, const Trial* b) const {
      return std::pair(a->pace, a->serial) < std::pair(b->pace, b->serial);
    }
  };

  Job job_of(const Candidate& candidate) const;
  bool has_headroom(std::size_t draft, Count bytes) const { return fits_in_memory(tight_costs_[draft], bytes); }
  double pace_to_beat(const Candidate& candidate) const;
  void count_too_big(const Candidate& candidate, Count bytes, Count layouts);
  bool run_round(std::size_t size, double promise);
  void evaluate(Trial& trial, double pace_to_beat) const;
  void place(Trial& trial);
  PlannedLayout smallest();

  const SearchSpace& space_;
  const Cluster& cluster_;
  const SearchSettings& settings_;
  Cluster tight_cluster_;         ///< Without the margin of memory.
  std::vector<CostModel> costs_;  ///< These two by draft.
  std::vector<CostModel> tight_costs_;
  std::deque<Trial> trials_;
  std::priority_queue<std::pair<double, std::size_t>, std::vector<std::pair<double, std::size_t>>, std::greater<>>
      waiting_;  ///< Least paces and serials.
  std::set<Trial*, Faster> best_;
  std::map<decltype(Candidate().family()), Trial*> best_of_family_;
  std::vector<Candidate> too_big_;  ///< While nothing fits.
  std::map<std::string_view, RejectionCount> rejections_;
  Plan plan_;
};

}  // namespace tutti
