#include "plan/stage_split.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "frameworks/framework.hpp"
#include "predict/predict.hpp"

namespace tutti {
namespace {

// A split with each stage's load. Chunk c is on stage c % pp.
class StageLoads {
 public:
  StageLoads(const SectionCosts& sections, Count stages, std::vector<Count> split)
      : sections_(&sections), split_(std::move(split)), time_s_(stages), layers_(stages) {
    const std::vector<SectionCost> chunks = sections.of_chunks(split_);
    for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      time_s_[chunk % stages] += chunks[chunk].time_s();
      layers_[chunk % stages] += split_[chunk];
    }
  }

  const std::vector<Count>& split() const { return split_; }
  Count layers(std::size_t stage) const { return layers_[stage]; }
  std::size_t slowest() const { return std::max_element(time_s_.begin(), time_s_.end()) - time_s_.begin(); }
  double slowest_s() const { return time_s_[slowest()]; }
  double unevenness() const { return std::inner_product(time_s_.begin(), time_s_.end(), time_s_.begin(), 0.0); }

  /// With one layer moved from the stage's largest chunk to the smallest of the fastest stage that has room.
  std::optional<StageLoads> relieve(std::size_t stage, std::span<const Count> most_layers) const {
    std::optional<std::size_t> taker;
    for (std::size_t other = 0; other < time_s_.size(); ++other) {
      const bool has_room = most_layers.empty() || layers_[other] < most_layers[other];
      if (other != stage && has_room && (!taker || time_s_[other] <= time_s_[*taker])) taker = other;
    }
    std::optional<std::size_t> from;
    for (std::size_t chunk = stage; chunk < split_.size(); chunk += time_s_.size()) {
      const bool at_end = chunk == 0 || chunk + 1 == split_.size();
      if (split_[chunk] > (at_end ? 0 : 1) && (!from || split_[chunk] >= split_[*from])) from = chunk;
    }
    if (!taker || !from) return std::nullopt;
    std::size_t to = *taker;
    for (std::size_t chunk = to; chunk < split_.size(); chunk += time_s_.size()) {
      if (split_[chunk] < split_[to]) to = chunk;
    }
    std::vector<Count> moved = split_;
    --moved[*from];
    ++moved[to];
    return StageLoads(*sections_, std::ssize(time_s_), std::move(moved));
  }

 private:
  const SectionCosts* sections_;
  std::vector<Count> split_;
  std::vector<double> time_s_;
  std::vector<Count> layers_;
};

}  // namespace

// Moves single layers from the slowest stage to the fastest while that evens them out. With equal layers this ends at
// the optimum: no stage could then take a layer and stay below the slowest.
std::optional<std::vector<Count>> balanced_split(const SectionCosts& sections, Count layers, const Layout& layout,
                                                 std::span<const Count> most_layers) {
  constexpr double rounding = 1 - 1e-9;
  StageLoads loads(sections, layout.pp, even_split(layers, layout.chunks()));
  for (std::size_t stage = 0; stage < most_layers.size(); ++stage) {
    while (loads.layers(stage) > most_layers[stage]) {
      auto relieved = loads.relieve(stage, most_layers);
      if (!relieved) return std::nullopt;
      loads = *std::move(relieved);
    }
  }
  std::vector<Count> best = loads.split();
  double best_s = loads.slowest_s();
  for (;;) {
    auto relieved = loads.relieve(loads.slowest(), most_layers);
    if (!relieved || relieved->unevenness() >= rounding * loads.unevenness()) return best;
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
  const SectionCosts sections(job, costs);
  std::vector<Count> most_layers(job.layout.pp, job.model.layers);
  std::vector<Count> nearest;
  Count nearest_bytes = std::numeric_limits<Count>::max();
  Warnings of_trials;
  while (const auto split = balanced_split(sections, job.model.layers, job.layout, most_layers)) {
    job.layout.stage_layers = *split;
    const Workload workload = make_workload(job, of_trials);
    const std::vector<MemoryPeak> peaks = memory_peaks(workload);
    const auto fullest =
        std::max_element(peaks.begin(), peaks.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    if (fits_in_memory(costs, fullest->bytes)) return *split;
    if (fullest->bytes < nearest_bytes) nearest = *split;
    nearest_bytes = std::min(nearest_bytes, fullest->bytes);
    const auto stage = static_cast<std::size_t>(fullest - peaks.begin());
    most_layers[stage] = workload.programs[stage].layers - 1;
  }
  return nearest;
}

}  // namespace tutti
