#pragma once

#include "parallel/data_parallel/fsdp/fsdp.hpp"

namespace tutti {

/// The parameters that one call of fully_shard gathers and reduces together, on one tensor-parallel rank.
struct FsdpUnit {
  Count shard_elems = 0;    ///< With the padding of each tensor.
  Count fp8_elems = 0;      ///< Those of `shard_elems` that are gathered as fp8.
  Count largest_elems = 0;  ///< Of one tensor's shard.
  Count tensors = 0;
  bool reshards = true;  ///< After forward.
  /// Sizes of the tensors of which each tensor-parallel rank holds a partial gradient.
  std::vector<Count> partial_gradients;
};

FsdpUnit make_fsdp_unit(std::span<const LoweredLayer* const> layers, bool reshards, Count tp,
                        const FsdpOptions& options);

}  // namespace tutti
