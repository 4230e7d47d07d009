#pragma once

#include <functional>

#include "parallel/data_parallel/shared_blocks.hpp"
#include "parallel/pipeline/stages.hpp"

namespace tutti {

/// A layer's trained parameters, as places in its list, in the order in which autograd finds their gradients. A
/// linear's bias comes before its weight, unless it is `one_function` with it.
std::vector<std::size_t> gradient_order(const LoweredLayer& layer, bool one_function = false);

/// A whole chunk's, as places in Chunk::parameters().
std::vector<std::size_t> gradient_order(const Chunk& chunk);

/// Writes a layer's backward, and calls `on_gradient` with each place of `order` as soon as that gradient is ready.
void write_backward(BlockBuilder& block, const LoweredLayer& layer, std::span<const std::size_t> order,
                    const std::function<void(std::size_t)>& on_gradient);

/// The same for a chunk, with a piece for each layer.
void write_backward(SharedBlocks& blocks, const Chunk& chunk, const std::function<void(std::size_t)>& on_gradient);

}  // namespace tutti
