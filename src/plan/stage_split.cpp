#include "plan/stage_split.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "frameworks/framework.hpp"
#include "predict/predict.hpp"

namespace tutti {
namespace {

// A split, counted in runs of layers, with each stage's load.
class StageLoads {
 public:
  StageLoads(const LayerCosts& costs, const LayerRuns& runs, std::span<const std::size_t> stage_of, std::size_t stages,
             std::vector<Count> split)
      : costs_(&costs),
        runs_(&runs),
        stage_of_(stage_of),
        split_(std::move(split)),
        chunk_layers_(runs.to_layers(split_)),
        time_s_(stages),
        layers_(stages) {
    const std::vector<LayerCost> chunks = costs.of_chunks(with_end_layers(chunk_layers_, costs.tree()));
    for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      time_s_[stage_of[chunk]] += chunks[chunk].time_s;
      layers_[stage_of[chunk]] += chunk_layers_[chunk];
    }
  }

  const std::vector<Count>& split() const { return chunk_layers_; }
  Count layers(std::size_t stage) const { return layers_[stage]; }
  std::size_t slowest() const { return std::max_element(time_s_.begin(), time_s_.end()) - time_s_.begin(); }
  double slowest_s() const { return time_s_[slowest()]; }
  double unevenness() const { return std::inner_product(time_s_.begin(), time_s_.end(), time_s_.begin(), 0.0); }

  /// With one run moved from the stage's largest chunk to the smallest of the fastest stage that has room.
  std::optional<StageLoads> relieve(std::size_t stage, std::span<const Count> most_layers) const {
    std::optional<std::size_t> taker;
    for (std::size_t other = 0; other < time_s_.size(); ++other) {
      const bool has_room = most_layers.empty() || layers_[other] < most_layers[other];
      if (other != stage && has_room && (!taker || time_s_[other] <= time_s_[*taker])) taker = other;
    }
    std::optional<std::size_t> from;
    for (std::size_t chunk = 0; chunk < split_.size(); ++chunk) {
      if (stage_of_[chunk] != stage) continue;
      const bool at_end = chunk == 0 || chunk + 1 == split_.size();
      if (split_[chunk] > (at_end ? 0 : 1) && (!from || split_[chunk] >= split_[*from])) from = chunk;
    }
    if (!taker || !from) return std::nullopt;
    std::size_t to = std::ranges::find(stage_of_, *taker) - stage_of_.begin();
    for (std::size_t chunk = to; chunk < split_.size(); ++chunk) {
      if (stage_of_[chunk] == *taker && split_[chunk] < split_[to]) to = chunk;
    }
    std::vector<Count> moved = split_;
    --moved[*from];
    ++moved[to];
    return StageLoads(*costs_, *runs_, stage_of_, time_s_.size(), std::move(moved));
  }

 private:
  const LayerCosts* costs_;
  const LayerRuns* runs_;
  std::span<const std::size_t> stage_of_;  // By chunk.
  std::vector<Count> split_;
  std::vector<Count> chunk_layers_;
  std::vector<double> time_s_;
  std::vector<Count> layers_;
};

}  // namespace

// Moves runs of layers from the slowest stage to the fastest while that evens them out. With equal layers this ends at
// the optimum: no stage could then take a layer and stay below the slowest.
std::optional<std::vector<Count>> balanced_split(const LayerCosts& costs, const LayerRuns& runs,
                                                 const Pipeline& pipeline, std::span<const Count> most_layers) {
  constexpr double rounding = 1 - 1e-9;
  std::vector<std::size_t> stage_of(pipeline.chunk_layers.size());
  for (Count chunk = 0; chunk < std::ssize(stage_of); ++chunk)
    stage_of[chunk] = pipeline.schedule->stage_of(pipeline.shape, chunk);
  StageLoads loads(costs, runs, stage_of, pipeline.shape.stages, even_split(runs.size(), std::ssize(stage_of)));
  for (std::size_t stage = 0; stage < most_layers.size(); ++stage) {
    while (loads.layers(stage) > most_layers[stage]) {
      auto relieved = loads.relieve(stage, most_layers);
      if (!relieved) return std::nullopt;
      loads = *std::move(relieved);
    }
  }
  // Moving a run shifts those between the two chunks, which may differ in size.
  const auto overflows = [&](const StageLoads& each) {
    for (std::size_t stage = 0; stage < most_layers.size(); ++stage) {
      if (each.layers(stage) > most_layers[stage]) return true;
    }
    return false;
  };
  if (overflows(loads)) return std::nullopt;
  std::vector<Count> best = loads.split();
  double best_s = loads.slowest_s();
  for (;;) {
    auto relieved = loads.relieve(loads.slowest(), most_layers);
    if (!relieved || overflows(*relieved) || relieved->unevenness() >= rounding * loads.unevenness()) return best;
    loads = *std::move(relieved);
    if (loads.slowest_s() >= rounding * best_s) continue;
    best = loads.split();
    best_s = loads.slowest_s();
  }
}

std::vector<Count> best_split(Job job, const Cluster& cluster) {
  if (!framework_named(job.framework).abilities.own_split)
    fail("--stage-layers best: {} does not let the user choose the split", job.framework);
  require_room_for(cluster, job.layout.gpus());
  const CostModel costs(cluster, job.framework, job.layout.gpus());
  const Framework& framework = framework_named(job.framework);
  const Implementation implementation = framework.implement(job);
  const Pipeline pipeline = framework.parallelize(job, implementation.tree).pipeline;
  const LayerCosts layers(job, implementation, pipeline.checkpointing, costs);
  const LayerRuns runs(job.model);
  std::vector<Count> most_layers(job.layout.pp, job.model.layers());
  std::vector<Count> nearest;
  Count nearest_bytes = std::numeric_limits<Count>::max();
  Warnings of_trials;
  while (const auto split = balanced_split(layers, runs, pipeline, most_layers)) {
    job.layout.stage_layers = *split;
    const Workload workload = make_workload(job, of_trials);
    const std::vector<MemoryPeak> peaks = memory_peaks(workload);
    const auto fullest =
        std::max_element(peaks.begin(), peaks.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    if (fits_in_memory(costs, fullest->bytes)) return *split;
    if (fullest->bytes < nearest_bytes) nearest = *split;
    nearest_bytes = std::min(nearest_bytes, fullest->bytes);
    for (std::size_t stage = 0; stage < peaks.size(); ++stage) {
      if (!fits_in_memory(costs, peaks[stage].bytes)) most_layers[stage] = workload.programs[stage].layers - 1;
    }
  }
  return nearest;
}

}  // namespace tutti
