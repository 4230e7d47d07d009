#pragma once

#include "frameworks/megatron/chunks.hpp"

namespace tutti::megatron {

/// Writes one micro-batch's passes through a chunk.
class PassWriter {
 public:
  PassWriter(const Context& context, Transformer& transformer, const Chunk& chunk);

  /// With `gathers`, the first use of a bucket waits for its parameters and posts the gather of the next.
  BlockId forward(bool gathers) const;
  /// With `reduces`, a bucket's reduction is posted as soon as its last gradient exists.
  BlockId backward(bool reduces) const;

 private:
  struct Entry {
    const Section* section = nullptr;
    std::size_t group_begin = 0;  ///< The layers that are recomputed together with this one, as indices of entries.
    std::size_t group_end = 0;
  };

  void broadcast_batch(BlockBuilder& block) const;
  void share_fp8_scales(BlockBuilder& block, Count scales_per_matrix) const;
  void recompute_group(BlockBuilder& block, const Entry& last) const;

  const Context& context_;
  const Chunk& chunk_;
  Count input_bytes_;  ///< Of one layer.
  std::vector<Entry> entries_;
};

}  // namespace tutti::megatron
