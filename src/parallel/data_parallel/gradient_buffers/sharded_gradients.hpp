#pragma once

#include "parallel/data_parallel/gradient_buffers/buckets.hpp"

// ZeRO-2 in a pipeline, as Meta ran it for Llama 3 (Chu et al., Scaling Llama 3 Training with Efficient Parallelism
// Strategies). A layer has whole gradients only while a group of micro-batches passes its chunk in a row. After the
// group's last they are reduce-scattered, and added to the rank's shard.

namespace tutti::gradient_buffers {

/// A backward pass. `in_group` is the micro-batch's place in its group.
BlockId backward_with_sharding(const Context& context, const Chunk& chunk, std::span<const BufferedLayer* const> layers,
                               Position in_group);

/// Of a layer's whole gradients.
Count whole_gradient_bytes(const Context& context, const BufferedLayer& layer);

}  // namespace tutti::gradient_buffers
