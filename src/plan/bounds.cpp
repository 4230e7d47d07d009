#include "plan/bounds.hpp"

#include <algorithm>

namespace tutti {

// A stage runs its chunks for every micro-batch. Before that, the first micro-batch must pass the chunks ahead of its
// first, and afterwards the last gradient must pass them again. When its first backward begins, it holds its state and
// what the schedule has let through.
Bounds lower_bounds(const Parallelization& parallelization, const LayerCosts& layers) {
  struct Load {
    Count chunks = 0;
    double time_s = 0;
    double bytes = 0;
  };
  const auto real = [](Count count) { return static_cast<double>(count); };
  const auto& [pipeline, state] = parallelization;
  const PipelineShape& shape = pipeline.shape;
  const std::vector<LayerCost> chunks = layers.of_chunks(pipeline.chunk_layers);
  std::vector<Load> stages(shape.stages);
  double ahead_s = 0;
  double state_bytes = 0;
  for (Count index = 0; index < std::ssize(chunks); ++index) {
    const LayerCost& chunk = chunks[index];
    const Count stage = pipeline.schedule->stage_of(shape, index);
    const double kept = real(chunk.dense_elems) * state.dense + real(chunk.expert_elems) * state.expert +
                        real(chunk.frozen_bytes) * state.frozen_share;
    Load& load = stages[stage];
    load.time_s += (load.chunks == 0 ? ahead_s : 0) + real(shape.microbatches) * chunk.time_s;
    load.bytes += kept + real(pipeline.schedule->held(shape, stage, load.chunks++)) * real(chunk.saved_bytes);
    ahead_s += chunk.time_s;
    // Which layers save what depends on the split, if only some are recomputed.
    state_bytes += kept + (pipeline.checkpointing == Checkpointing{} ? real(chunk.saved_bytes) : 0);
  }
  return {.step_time_s = std::ranges::max(stages, {}, &Load::time_s).time_s,
          .memory_bytes = static_cast<Count>(std::ranges::max(stages, {}, &Load::bytes).bytes),
          .mean_memory_bytes = static_cast<Count>(state_bytes / real(shape.stages))};
}

}  // namespace tutti
