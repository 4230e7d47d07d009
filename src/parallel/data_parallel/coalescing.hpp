#pragma once

#include "lowering/lowered.hpp"
#include "parallel/data_parallel/buckets.hpp"

// How torch.distributed joins tensors into calls.

namespace tutti {

struct TypedTensor {
  DType dtype = DType::bf16;
  Count elems = 0;
};

struct TypedBucket {
  DType dtype = DType::bf16;
  Count elems = 0;
  std::vector<std::size_t> members;  ///< Places among the tensors, rising.
};

/// Each type fills buckets of its own, with caps in bytes. They are listed as they close, and the last of each type,
/// which stay open, at the end.
std::vector<TypedBucket> fill_buckets_by_dtype(std::span<const TypedTensor> tensors, const BucketRule& rule);

/// A module's parameters and buffers, from the group's first member.
void broadcast_coalesced(BlockBuilder& block, GroupId group, std::span<const TypedTensor> tensors);

Count buffer_elems_of(std::span<const LoweredLayer* const> layers);

}  // namespace tutti
