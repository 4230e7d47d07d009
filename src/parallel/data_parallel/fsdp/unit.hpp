#pragma once

#include "parallel/data_parallel/fsdp/fsdp.hpp"

namespace tutti {

/// The parameters that one call of fully_shard gathers and reduces together, on one tensor-parallel rank.
struct FsdpUnit {
  Count shard_elems = 0;    ///< With the padding of each tensor.
  Count fp8_elems = 0;      ///< Those of `shard_elems` that are gathered as fp8.
  Count trained_elems = 0;  ///< Those that have gradients.
  Count stored_bytes = 0;   ///< Of the shards.
  Count trained_bytes = 0;
  Count tensors = 0;
  Count trained_tensors = 0;
  bool has_backward = false;
  bool input_needs_gradient = true;  ///< False only for a decoder layer.
  bool reshards = true;              ///< After forward.
  /// Sizes of the tensors of which each tensor-parallel rank holds a partial gradient.
  std::vector<Count> partial_gradients;
};

/// The first dimension is padded to a multiple of the shards.
Count padded_shard(const LocalParameter& local, Count tp, const FsdpOptions& options);

FsdpUnit make_fsdp_unit(std::span<const LoweredLayer* const> layers, bool reshards, Count tp,
                        const FsdpOptions& options);

}  // namespace tutti
