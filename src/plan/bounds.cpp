#include "plan/bounds.hpp"

#include <algorithm>

#include "frameworks/framework.hpp"

namespace tutti {
namespace {

// Two bytes each for a weight and its gradient and eight for Adam's moments, as far as the ZeRO stage leaves them
// whole.
Count least_state_bytes(Count parameters, int zero_stage, Count replicas) {
  constexpr Count all_bytes = 12;
  constexpr Count whole_bytes[] = {all_bytes, 4, 2, 0};
  return parameters * whole_bytes[zero_stage] + parameters / replicas * (all_bytes - whole_bytes[zero_stage]);
}

}  // namespace

// A stage runs its chunks for every micro-batch. Before that, the first micro-batch must pass the stages ahead of it,
// and afterwards the last gradient must pass them again. Stage s holds at least pp - s micro-batches at once.
Bounds lower_bounds(const Job& job, const SectionCosts& sections) {
  const Layout& layout = job.layout;
  const Count microbatches = job.microbatches();
  // Where the framework or its settings may choose the split, only the mean of the stages is known.
  const bool split_known = framework_named(job.framework).abilities.own_split && !refines(job, "stage_layers");
  const Count stages = split_known ? layout.pp : 1;
  const std::vector<SectionCost> chunks =
      sections.of_chunks(layout.stage_layers.empty() ? even_split(job.model.layers, split_known ? layout.chunks() : 1)
                                                     : layout.stage_layers);

  Bounds bounds;
  double fill_s = 0;
  for (Count stage = 0; stage < stages; ++stage) {
    SectionCost held;
    for (std::size_t chunk = stage; chunk < chunks.size(); chunk += stages) held += chunks[chunk];
    bounds.step_time_s = std::max(bounds.step_time_s, fill_s + static_cast<double>(microbatches) * held.time_s());
    fill_s += chunks[stage].time_s();
    const Count bytes = std::min(microbatches, stages - stage) * held.saved_bytes +
                        least_state_bytes(held.dense_parameters, layout.zero_stage, layout.dp * layout.cp) +
                        least_state_bytes(held.expert_parameters, layout.zero_stage, layout.expert_dp());
    bounds.memory_bytes = std::max(bounds.memory_bytes, bytes);
    bounds.mean_memory_bytes += bytes - (std::min(microbatches, stages - stage) - 1) * held.saved_bytes;
  }
  const Count sharing = layout.pp / stages;
  bounds.step_time_s /= static_cast<double>(sharing);
  bounds.memory_bytes /= sharing;
  bounds.mean_memory_bytes /= layout.pp;
  // Settings may keep state in fewer bytes. Those that refine recomputation may skip it for some layers, which at most
  // halves their time, or keep the input of only some.
  if (job.recompute != Recompute::none && refines(job, "recompute")) return {bounds.step_time_s / 2, 0, 0};
  if (!job.settings.entries().empty())
    return {bounds.step_time_s, bounds.memory_bytes / 2, bounds.mean_memory_bytes / 2};
  return bounds;
}

}  // namespace tutti
