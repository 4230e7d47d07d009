#include "parallel/data_parallel/gradient_accumulator.hpp"

#include <algorithm>
#include <ranges>

#include "base/numbers.hpp"
#include "parallel/data_parallel/gradient_order.hpp"
#include "parallel/slots.hpp"

namespace tutti {
namespace {

class GradientAccumulator final : public DataParallel {
 public:
  GradientAccumulator(Workload& workload, const Stage& stage, const AccumulatorGroups& groups,
                      const AccumulatorOptions& options)
      : workload_(workload),
        chunk_(stage.only_chunk("a gradient accumulator")),
        groups_(groups),
        options_(options),
        replicas_(workload.groups[groups.replicas].size),
        tied_elems_(stage.tied_elems) {
    for (const LoweredLayer* layer : chunk_.layers) {
      for (const LocalParameter& parameter : layer->parameters) {
        all_.elems += parameter.elems;
        ++all_.tensors;
        partial_elems_ += parameter.has_partial_gradient ? parameter.elems : 0;
      }
    }
  }

  void allocate(BlockBuilder& block) override {
    block.allocate(MemoryKind::weights, all_.elems * width());
    block.allocate(MemoryKind::gradients, all_.elems * bytes_of(gradient_dtype()));
    block.allocate(MemoryKind::optimizer, optimized_elems() * options_.optimizer.state_bytes());
    block.allocate(MemoryKind::buffers, uses_ddp() ? all_.elems * width() : 0);
  }

  void synchronize_weights(BlockBuilder& block) override {
    const DType dtype = options_.optimizer.weight_dtype;
    if (uses_ddp() && all_.elems > 0) block.broadcast("initial weights", groups_.replicas, dtype, all_.elems);
    const auto average = [&](const LoweredLayer* layer) {
      const auto [known, is_new] = averages_.try_emplace(layer);
      if (is_new) {
        BlockBuilder calls(workload_);
        for (const LocalParameter& each : layer->parameters)
          calls.all_reduce("initial weights", groups_.replicas, dtype, each.elems);
        known->second = calls.finish();
      }
      block.run(known->second);
    };
    // By their names, which puts the embeddings last.
    std::ranges::for_each(chunk_.layers | std::views::drop(chunk_.has_input ? 1 : 0), average);
    if (chunk_.has_input) average(chunk_.layers.front());
    if (tied_elems_ > 0) block.all_reduce("tied embedding", groups_.embedding, dtype, tied_elems_);
  }

  BlockId forward(std::size_t /*chunk*/, Position /*position*/) override {
    if (forward_) return *forward_;
    BlockBuilder block(workload_);
    chunk_.run_forward(block);
    return forward_.emplace(block.finish("forward"));
  }

  BlockId backward(std::size_t /*chunk*/, Position position) override {
    const bool reduces = position.last && uses_ddp();
    std::optional<BlockId>& known = backward_[reduces ? 1 : 0];
    if (!known) known = write_pass(reduces);
    return *known;
  }

  void finish_gradients(BlockBuilder& block) override {
    if (uses_ddp()) {
      block.wait(gradient_slot);
    } else if (all_.elems > 0) {
      block.all_reduce("gradients", groups_.replicas, gradient_dtype(), all_.elems);
    }
    if (partial_elems_ > 0)
      block.all_reduce("gradients of replicated parameters", groups_.tp, gradient_dtype(), partial_elems_);
    if (tied_elems_ > 0) block.all_reduce("tied embedding gradients", groups_.embedding, gradient_dtype(), tied_elems_);
  }

  void inspect_gradients(BlockBuilder& block) override {
    if (!options_.takes_norm) return;
    options_.optimizer.write_norm(block, all_);
    block.all_reduce("gradient norm", groups_.model, DType::fp32, 1);
  }

  void update(BlockBuilder& block) override {
    const Count shard = optimized_elems();
    options_.optimizer.write_update(block, {shard, all_.tensors});
    if (!options_.shards_optimizer || replicas_ == 1 || all_.elems == 0) return;
    // The shards are flattened, gathered into a flat buffer of PyTorch's, copied to another, and copied back.
    const Count bytes = (shard + 2 * all_.elems) * width();
    block.allocate(MemoryKind::buffers, bytes);
    block.all_gather("parameters", groups_.replicas, options_.optimizer.weight_dtype, shard);
    block.compute("copy parameters", OptimizerKernel{2 * bytes, all_.tensors * replicas_});
    block.free(MemoryKind::buffers, bytes);
  }

 private:
  /// The elements and the tensors in the bucket that is being filled.
  using Open = std::pair<Count, Count>;

  bool uses_ddp() const { return options_.uses_ddp(replicas_); }
  Count width() const { return bytes_of(options_.optimizer.weight_dtype); }
  DType gradient_dtype() const { return options_.optimizer.gradient_dtype; }
  Count optimized_elems() const { return options_.shards_optimizer ? ceil_div(all_.elems, replicas_) : all_.elems; }
  Count accumulation_bytes() const { return width() + 2 * bytes_of(gradient_dtype()); }
  Count held_bytes(Count elems) const { return options_.optimizer.master_weights ? elems * width() : 0; }

  void close_bucket(BlockBuilder& block, Open& open) const {
    const auto [elems, tensors] = std::exchange(open, {});
    if (elems == 0) return;
    // Into the bucket, from there onto the fp32 buffer, and back out of the bucket.
    block.compute("accumulate gradients", ElementwiseKernel{elems * (4 * width() + accumulation_bytes()), 3 * tensors});
    block.all_reduce("gradients", groups_.replicas, gradient_dtype(), elems, gradient_slot);
  }

  BlockId write_layer(const LoweredLayer& layer, bool reduces, Open& open) const {
    BlockBuilder block(workload_);
    if (reduces) {
      write_backward(block, layer, gradient_order(layer), [&](std::size_t place) {
        const Count elems = layer.parameters[place].elems;
        block.allocate(MemoryKind::gradients, held_bytes(elems));
        open = {open.first + elems, open.second + 1};
        if (open.first * width() >= options_.bucket_bytes) close_bucket(block, open);
      });
    } else {
      Count elems = 0;
      for (const LocalParameter& parameter : layer.parameters) elems += parameter.elems;
      block.run(layer.backward);
      block.allocate(MemoryKind::gradients, held_bytes(elems));
    }
    // The head's share of a tied gradient waits for the embedding's.
    block.allocate(MemoryKind::gradients, layer.borrowed_elems * width());
    return block.finish();
  }

  // Autograd keeps a gradient of each parameter until the pass ends, when they are added to the buffer. In a pass that
  // reduces, DDP fills its buckets in the order in which the gradients appear.
  BlockId write_pass(bool reduces) const {
    // A layer's block depends only on its type and on the bucket that it finds open.
    std::map<std::pair<const LoweredLayer*, Open>, std::pair<BlockId, Open>> written;
    BlockBuilder block(workload_);
    Open open;
    Count borrowed_elems = 0;
    for (const LoweredLayer* layer : chunk_.layers | std::views::reverse) {
      const auto [known, is_new] = written.try_emplace({layer, open}, no_block, open);
      auto& [id, open_after] = known->second;
      if (is_new) id = write_layer(*layer, reduces, open_after);
      block.run(id);
      open = open_after;
      borrowed_elems += layer->borrowed_elems;
    }
    if (reduces) {
      close_bucket(block, open);
    } else if (all_.elems > 0) {
      block.compute("accumulate gradients", ElementwiseKernel{all_.elems * accumulation_bytes(), all_.tensors});
    }
    block.free(MemoryKind::gradients, borrowed_elems * width() + held_bytes(all_.elems));
    return block.finish("backward");
  }

  Workload& workload_;
  const Chunk& chunk_;
  AccumulatorGroups groups_;
  AccumulatorOptions options_;
  Count replicas_;
  Count tied_elems_;
  OptimizerShare all_{.tensors = 0};
  Count partial_elems_ = 0;
  std::map<const LoweredLayer*, BlockId> averages_;
  std::optional<BlockId> forward_;
  std::array<std::optional<BlockId>, 2> backward_;
};

}  // namespace

std::unique_ptr<DataParallel> make_gradient_accumulator(Workload& workload, const Stage& stage,
                                                        const AccumulatorGroups& groups,
                                                        const AccumulatorOptions& options) {
  return std::make_unique<GradientAccumulator>(workload, stage, groups, options);
}

StateBytes state_bytes(const AccumulatorOptions& options, Count replicas) {
  const Optimizer& optimizer = options.optimizer;
  const Count whole =
      bytes_of(optimizer.weight_dtype) * (options.uses_ddp(replicas) ? 2 : 1) + bytes_of(optimizer.gradient_dtype);
  const Count shards = options.shards_optimizer ? replicas : 1;
  return {static_cast<double>(whole) + static_cast<double>(optimizer.state_bytes()) / static_cast<double>(shards)};
}

}  // namespace tutti
