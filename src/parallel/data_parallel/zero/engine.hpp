#pragma once

#include "parallel/data_parallel/zero/zero.hpp"

namespace tutti::zero {

/// What all stages of ZeRO work from.
struct Engine {
  Workload& workload;
  const Chunk& chunk;
  GroupId world;
  Count microbatches;
  ZeroOptions options;
  std::vector<const LocalParameter*> parameters = chunk.parameters();

  Count ranks() const { return workload.groups[world].size; }
  Count elems_of(std::size_t parameter) const { return parameters[parameter]->elems; }
  DType dtype() const { return options.optimizer.weight_dtype; }
  Count model_bytes(Count elems) const { return elems * bytes_of(dtype()); }
  Count accumulated_bytes(Count elems) const { return elems * bytes_of(options.optimizer.gradient_dtype); }

  void broadcast_parameters(BlockBuilder& block) const;
  /// With master weights, from an fp32 copy of their gradients.
  void write_update(BlockBuilder& block, Count elems) const;
};

/// Stages 0 to 2, where every rank holds all weights.
std::unique_ptr<DataParallel> make_replicated(Engine engine);
/// Stage 3.
std::unique_ptr<DataParallel> make_partitioned(Engine engine);

}  // namespace tutti::zero
