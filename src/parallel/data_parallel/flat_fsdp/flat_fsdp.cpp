#include <algorithm>

#include "base/numbers.hpp"
#include "parallel/data_parallel/flat_fsdp/hooks.hpp"
#include "parallel/data_parallel/shared_blocks.hpp"
#include "parallel/parameter_groups.hpp"

namespace tutti::flat_fsdp {
namespace {

class FlatFsdp final : public DataParallel {
 public:
  FlatFsdp(Workload& workload, const Chunk& chunk, const FlatFsdpGroups& groups, FlatFsdpOptions options)
      : chunk_(chunk),
        groups_(groups),
        options_(std::move(options)),
        wrapping_(wrap(chunk, options_)),
        blocks_(workload) {
    for (const LocalParameter* local : chunk.parameters())
      updated_.add(*local, ceil_div(local->elems, options_.shards));
    for (const FlatParameter& unit : wrapping_.units) {
      stored_bytes_ += unit.shard_elems * bytes_of(unit.dtype);
      gradient_bytes_ += unit.trained ? unit.shard_elems * bytes_of(unit.dtype) : 0;
    }
  }

  void allocate(BlockBuilder& block) override {
    block.allocate(MemoryKind::weights, stored_bytes_, offloads());
    updated_.allocate_state(block);
    if (offloads()) block.allocate(MemoryKind::gradients, gradient_bytes_, true);
  }

  // Units are made from the inside out, and the root has the buffers.
  void synchronize_weights(BlockBuilder& block) override {
    if (!options_.sync_module_states) return;
    for (const FlatParameter& unit : wrapping_.units) {
      std::vector<TypedTensor> tensors = unit.tensors;
      const Count buffer_elems = &unit == &wrapping_.units.back() ? buffer_elems_of(chunk_.layers) : 0;
      if (buffer_elems > 0) tensors.insert(tensors.begin(), {options_.optimizer.weight_dtype, buffer_elems});
      for (const GroupId group : {groups_.replica, groups_.shard}) broadcast_coalesced(block, group, tensors);
    }
  }

  BlockId forward(std::size_t /*chunk*/, Position position) override {
    const std::vector<Event>& events = wrapping_.events;
    Hooks hooks(wrapping_, groups_, options_, position, blocks_.piece());
    for (auto event = events.begin(); event != events.end(); ++event) {
      run_forward(*event, hooks);
      if (event->kind == Event::Kind::enter) {
        const auto next = std::ranges::find(event + 1, events.end(), Event::Kind::enter, &Event::kind);
        if (next != events.end()) hooks.prefetch(next->index);
      }
      if (event->kind == Event::Kind::layer || event->kind == Event::Kind::end_ops) blocks_.end_piece();
    }
    return blocks_.finish("forward");
  }

  BlockId backward(std::size_t /*chunk*/, Position position) override {
    BlockBuilder& block = blocks_.piece();
    Hooks hooks(wrapping_, groups_, options_, position, block);
    hooks.begin_backward();
    std::optional<std::size_t> delayed;
    Count held_bytes = 0;
    for (std::size_t place = wrapping_.events.size(); place-- > 0;) {
      const auto [kind, layer, index] = wrapping_.events[place];
      if (kind == Event::Kind::leave) hooks.before_backward(index);
      if (kind == Event::Kind::enter) {
        const std::optional<std::size_t> done = options_.forward_prefetch ? std::exchange(delayed, index) : index;
        if (done) hooks.after_backward(*done);
      }
      if (kind == Event::Kind::layer || kind == Event::Kind::end_ops)
        block.allocate(MemoryKind::activations, checkpoint_bytes(*layer));
      if (kind == Event::Kind::layer) block.run(layer->backward);
      if (kind == Event::Kind::op) {
        if (layer->recomputation && index == layer->recomputation->last_op) recompute(place, hooks);
        block.run(layer->ops[index].backward);
      }
      if (kind != Event::Kind::layer && kind != Event::Kind::begin_ops) continue;
      // The hook that reshards a frozen unit holds as much, its input and that gradient, until backward ends.
      if (options_.wraps_trained_modules) {
        held_bytes += checkpoint_bytes(*layer);
      } else {
        block.free(MemoryKind::activations, checkpoint_bytes(*layer));
      }
      blocks_.end_piece();
    }
    block.free(MemoryKind::activations, held_bytes);
    if (delayed) hooks.after_backward(*delayed);
    hooks.end_backward();
    return blocks_.finish("backward");
  }

  // Without shards every rank has the whole norm.
  void inspect_gradients(BlockBuilder& block) override {
    if (!options_.optimizer.always_clips) return;
    updated_.write_norm(block);
    block.all_reduce("gradient norm", groups_.shard, DType::fp32, 1);
  }

  void update(BlockBuilder& block) override {
    updated_.write_update(block);
    if (!offloads()) block.free(MemoryKind::gradients, gradient_bytes_);
  }

 private:
  bool offloads() const { return options_.optimizer.on_host; }

  /// A reentrant checkpoint holds the layer's output and its gradient throughout the layer's backward.
  Count checkpoint_bytes(const LoweredLayer& layer) const {
    const bool holds = options_.reentrant_checkpoints && layer.recomputation;
    return holds ? 2 * layer.input_elems * bytes_of(layer.input_dtype) : 0;
  }

  void run_forward(const Event& event, Hooks& hooks) {
    const auto [kind, layer, index] = event;
    if (kind == Event::Kind::enter) hooks.before_forward(index);
    if (kind == Event::Kind::leave) hooks.after_forward(index);
    if (kind == Event::Kind::layer) blocks_.piece().run(layer->forward);
    if (kind == Event::Kind::op) blocks_.piece().run(layer->ops[index].forward);
    if (kind == Event::Kind::end_ops) blocks_.piece().run(layer->after_forward);
  }

  /// The layer's events up to that of the last operator that saves a tensor.
  void recompute(std::size_t last, Hooks& hooks) {
    const std::vector<Event>& events = wrapping_.events;
    const LoweredLayer::Recomputation& plan = *events[last].layer->recomputation;
    std::size_t place = last;
    while (events[place].kind != Event::Kind::begin_ops) --place;
    blocks_.piece().run(plan.before);
    for (; place < last + (plan.runs_last_op ? 1 : 0); ++place) run_forward(events[place], hooks);
    blocks_.piece().run(plan.after);
  }

  const Chunk& chunk_;
  FlatFsdpGroups groups_;
  FlatFsdpOptions options_;
  Wrapping wrapping_;
  SharedBlocks blocks_;
  ParameterGroups updated_{options_.optimizer};
  Count stored_bytes_ = 0;
  Count gradient_bytes_ = 0;  ///< Of the shards.
};

}  // namespace
}  // namespace tutti::flat_fsdp

namespace tutti {

std::unique_ptr<DataParallel> make_flat_fsdp(Workload& workload, const Stage& stage, const FlatFsdpGroups& groups,
                                             const FlatFsdpOptions& options) {
  return std::make_unique<flat_fsdp::FlatFsdp>(workload, stage.only_chunk("FSDP"), groups, options);
}

StateBytes state_bytes(const FlatFsdpOptions& options) {
  const Optimizer& optimizer = options.optimizer;
  const auto stored = static_cast<double>(bytes_of(optimizer.weight_dtype));
  const double share = optimizer.on_host ? 0 : 1 / static_cast<double>(options.shards);
  // Units that are not resharded are all gathered when the forward pass ends.
  const double gathered = options.reshards || options.shards == 1 ? 0 : static_cast<double>(bytes_of(options.dtype));
  return {.dense = (stored + static_cast<double>(optimizer.state_bytes())) * share + gathered,
          .frozen_share = share + gathered / stored};
}

}  // namespace tutti
