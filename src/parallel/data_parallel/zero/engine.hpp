#pragma once

#include "base/numbers.hpp"
#include "parallel/data_parallel/zero/zero.hpp"

namespace tutti::zero {

// The host's time in ZeRO's hooks, as so many operations of eager PyTorch on the same host. DeepSpeed 0.19 was timed
// so.
inline constexpr Count module_operations = 10;   ///< To enter and leave a module, in stage 3.
inline constexpr Count gather_operations = 18;   ///< To gather a parameter and drop it, beside the call.
inline constexpr Count gradient_operations = 8;  ///< To take a gradient.

/// What all stages of ZeRO work from.
struct Engine {
  Workload& workload;
  const Chunk& chunk;
  ZeroGroups groups;
  Count microbatches;
  ZeroOptions options;
  std::vector<const LocalParameter*> parameters = chunk.parameters();

  Count ranks() const { return workload.groups[groups.shards].size; }
  bool trains(std::size_t parameter) const { return parameters[parameter]->trained(); }
  bool offloads() const { return options.optimizer.on_host; }
  Count elems_of(std::size_t parameter) const { return parameters[parameter]->elems; }
  /// In stage 3.
  Count shard_of(std::size_t parameter) const { return ceil_div(elems_of(parameter), ranks()); }
  DType dtype_of(std::size_t parameter) const { return parameters[parameter]->dtype; }
  Count shard_bytes(std::size_t parameter) const { return shard_of(parameter) * bytes_of(dtype_of(parameter)); }
  /// Of all parameters but the adapters that zero.Init leaves uncast.
  DType dtype() const { return options.optimizer.weight_dtype; }
  Count model_bytes(Count elems) const { return elems * bytes_of(dtype()); }
  Count accumulated_bytes(Count elems) const { return elems * bytes_of(options.optimizer.gradient_dtype); }

  void broadcast_parameters(BlockBuilder& block) const;
  /// With offload, the host also holds fp32 gradients.
  void allocate_state(BlockBuilder& block, Count elems) const;
  /// With master weights, from an fp32 copy of their gradients.
  void write_update(BlockBuilder& block, Count elems) const;
};

/// Stages 0 to 2, where every rank holds all weights.
std::unique_ptr<DataParallel> make_replicated(Engine engine);
/// Stage 3.
std::unique_ptr<DataParallel> make_partitioned(Engine engine);

}  // namespace tutti::zero
