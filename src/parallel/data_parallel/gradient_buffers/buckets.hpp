#pragma once

#include "parallel/data_parallel/gradient_buffers/gradient_buffers.hpp"

namespace tutti::gradient_buffers {

/// What every part of the strategy reads.
struct Context {
  Workload& workload;
  GradientBufferGroups groups;
  GradientBufferOptions options;

  GroupId replicas(bool expert) const { return expert ? groups.expert_replicas : groups.replicas; }
  Count replica_count(bool expert) const { return workload.groups[replicas(expert)].size; }
  /// Those among which the distributed optimizer is divided.
  GroupId shards(bool expert) const {
    return groups.instances ? groups.instances->within.at(expert ? 1 : 0) : replicas(expert);
  }
  Count shard_count(bool expert) const { return workload.groups[shards(expert)].size; }
  DType gradient_dtype() const { return options.optimizer.gradient_dtype; }
};

/// A point in a chunk's forward pass.
struct Place {
  std::size_t layer = 0;
  std::size_t op = 0;
  bool after_op = false;

  auto operator<=>(const Place&) const = default;
};

/// Gradients that are reduced in one call, and the parameters that are gathered in their place.
struct GradientBucket {
  Count elems = 0;      ///< With padding.
  Count fp8_elems = 0;  ///< Those of `elems` whose parameters are FP8.
  bool expert = false;
  Place first_use;  ///< Where a forward hook first waits for its parameters.
  Place complete;   ///< The backward pass completes it when it gets back there.
};

/// One rank's parameters of one layer, as the buffers hold them.
struct BufferedLayer {
  /// A chunk has up to four.
  enum Buffer : std::uint8_t { dense, dense_fp8, expert, expert_fp8, buffer_count };

  struct Tensor {
    Count elems = 0;
    Buffer buffer = dense;
    bool stands_alone = false;  ///< Gets a bucket to itself.
    Place first_use;
    Place complete;
  };

  /// `has_tied_copy`: another stage holds the embedding too.
  BufferedLayer(const Context& context, const LoweredLayer& layer, bool has_tied_copy);

  std::vector<Tensor> tensors;              ///< In the order of registration.
  std::array<Tensor, buffer_count> totals;  ///< Each buffer's as one, with their alignment.
  Count partial_elems = 0;                  ///< Of those whose gradients the tensor-parallel ranks must sum.
  Count fp8_matrix_elems = 0;               ///< Of matrices whose GEMMs run in FP8.
  Count fp8_matrices = 0;
  Count frozen_bytes = 0;      ///< Which no buffer holds.
  Count balancing_biases = 0;  ///< Elements of routers' biases, which follow the counts of tokens.
};

/// A chunk's buckets: the dense ones and then the experts', each from the chunk's end to its start. `cap_elems` is 0
/// for no limit. With `coalesced`, each of the two kinds goes out as one call.
std::vector<GradientBucket> fill_gradient_buckets(const Context& context, std::span<const BufferedLayer* const> layers,
                                                  Count cap_elems, bool coalesced);

void write_reduction(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot);
void write_gather(BlockBuilder& block, const Context& context, const GradientBucket& bucket, Slot slot);

}  // namespace tutti::gradient_buffers
