#pragma once

#include "frameworks/common/module_walk.hpp"
#include "frameworks/deepspeed/settings.hpp"

namespace tutti::deepspeed {

/// What the programs of all stages are written from.
struct Engine {
  const Job& job;
  Workload& workload;
  Settings settings;
  GroupId world;
  ModuleWalk walk;

  Count ranks() const { return job.layout.dp; }
  Count elems_of(std::size_t parameter) const { return walk.parameters[parameter].elems; }
  Count model_bytes(Count elems) const { return elems * bytes_of(job.dtype()); }

  void broadcast_parameters(BlockBuilder& block) const;
  /// Both moments and, unless Adam works on the model's own weights, the fp32 master copy.
  void take_optimizer_state(BlockBuilder& block, Count elems) const;
  void emit_norm(BlockBuilder& block, Count elems, Count tensors) const;
  /// Updates `elems` weights, from an fp32 copy of their gradients.
  void emit_update(BlockBuilder& block, Count elems) const;
};

/// Stages 0 to 2, where every rank holds all weights.
Program replicated_program(const Engine& engine);
/// Stage 3.
Program partitioned_program(const Engine& engine);

}  // namespace tutti::deepspeed
