#pragma once

#include "parallel/data_parallel/gradient_buffers/buckets.hpp"

// The ways in which gathers and reductions run beside the passes.

namespace tutti::gradient_buffers {

/// A forward pass in which the first use of a bucket waits for its parameters, and posts the gather of the next.
BlockId forward_with_gathers(const Context& context, const Chunk& chunk, std::span<const GradientBucket> buckets);

/// A backward pass that posts each bucket's reduction as soon as its last gradient exists.
BlockId backward_with_reductions(const Context& context, const Chunk& chunk, std::span<const GradientBucket> buckets);

/// All stages post a chunk's gathers when the first stage begins the chunk before it. `buckets` are by chunk.
void align_gathers(const Context& context, StageScript& script,
                   std::span<const std::vector<GradientBucket>* const> buckets);

/// All stages start a chunk's reductions when the first stage would have finished it, had it not run behind them.
/// `reductions` has a block for each chunk.
void align_reductions(StageScript& script, std::vector<BlockId> reductions);

}  // namespace tutti::gradient_buffers
