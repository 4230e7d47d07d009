#include "parallel/data_parallel/gradient_buffers/sharded_gradients.hpp"

#include "base/numbers.hpp"
#include "parallel/slots.hpp"

namespace tutti::gradient_buffers {
namespace {

Count gradient_elems(const BufferedLayer& layer, bool expert) {
  const std::size_t plain = expert ? BufferedLayer::expert : BufferedLayer::dense;
  return layer.totals.at(plain).elems + layer.totals.at(plain + 1).elems;
}

// One layer's reduction is in flight at a time, and the caller counts the memory of that.
void write_sharding(BlockBuilder& block, const Context& context, const BufferedLayer& layer) {
  const Slot slot = context.options.overlap_grad_reduce ? gradient_slot : no_slot;
  block.wait(slot);
  for (const bool expert : {false, true}) {
    const Count shard = ceil_div(gradient_elems(layer, expert), context.shard_count(expert));
    if (shard == 0) continue;
    block.compute("accumulate gradient", ElementwiseKernel{3 * shard * bytes_of(context.gradient_dtype())});
    block.reduce_scatter(expert ? "expert gradients" : "gradients", context.shards(expert), context.gradient_dtype(),
                         shard, slot);
  }
  block.free(MemoryKind::gradients, whole_gradient_bytes(context, layer));
}

}  // namespace

Count whole_gradient_bytes(const Context& context, const BufferedLayer& layer) {
  return (gradient_elems(layer, false) + gradient_elems(layer, true)) * bytes_of(context.gradient_dtype());
}

BlockId backward_with_sharding(const Context& context, const Chunk& chunk, std::span<const BufferedLayer* const> layers,
                               Position in_group) {
  BlockBuilder block(context.workload);
  for (std::size_t index = layers.size(); index-- > 0;) {
    const Count bytes = whole_gradient_bytes(context, *layers[index]);
    if (in_group.first && bytes > 0) {
      block.allocate(MemoryKind::gradients, bytes);
      block.compute("zero gradients", ElementwiseKernel{bytes});
    }
    block.run(chunk.layers[index]->backward);
    if (in_group.last && bytes > 0) write_sharding(block, context, *layers[index]);
  }
  return block.finish("backward");
}

}  // namespace tutti::gradient_buffers
