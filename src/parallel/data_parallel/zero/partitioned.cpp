#include <algorithm>
#include <array>
#include <bit>

#include "base/numbers.hpp"
#include "parallel/data_parallel/buckets.hpp"
#include "parallel/data_parallel/shared_blocks.hpp"
#include "parallel/data_parallel/zero/coordinator.hpp"
#include "parallel/slots.hpp"

namespace tutti::zero {
namespace {

/// ZeRO lets the host run only a few reductions ahead.
constexpr Slot reductions_in_flight = 2;
constexpr Slot first_gather_slot = gradient_slot + reductions_in_flight;

Count shard_of(const Engine& engine, std::size_t parameter) {
  return ceil_div(engine.elems_of(parameter), engine.ranks());
}

/// Writes the gathers that the coordinator asks for, and waits for each where a parameter of it is first used.
class GatherWriter {
 public:
  GatherWriter(const Engine& engine, BlockBuilder& block)
      : engine_(engine), block_(block), gather_of_(engine.parameters.size()) {}

  void start(std::string_view label, std::span<const std::size_t> parameters) {
    if (parameters.empty()) return;
    // With every slot in flight, the oldest gather is the one that compute needs next anyway.
    if (free_slots_ == 0) finish_through(finished_ + 1);
    Gather gather{.slot = static_cast<Slot>(std::countr_zero(free_slots_))};
    free_slots_ &= free_slots_ - 1;
    Count shard = 0;
    for (const std::size_t parameter : parameters) {
      shard += shard_of(engine_, parameter);
      gather_of_[parameter] = gathers_.size() + 1;
    }
    block_.allocate(MemoryKind::weights, engine_.model_bytes(shard * engine_.ranks()));
    if (engine_.options.sequential_gathers) {
      for (const std::size_t parameter : parameters) post(label, shard_of(engine_, parameter), gather.slot);
    } else {
      post(label, shard, gather.slot);
      // The result holds rank after rank, and each parameter is then pieced together from it.
      if (parameters.size() > 1) {
        gather.copy_out = {2 * engine_.model_bytes(shard * engine_.ranks()), std::ssize(parameters)};
      }
    }
    gathers_.push_back(gather);
  }

  void wait_for(const Visit& module) {
    for (std::size_t parameter = module.first; parameter < module.first + module.count; ++parameter) {
      finish_through(gather_of_[parameter]);
    }
  }

  void drop(std::span<const std::size_t> parameters) {
    Count shard = 0;
    for (const std::size_t parameter : parameters) shard += shard_of(engine_, parameter);
    block_.free(MemoryKind::weights, engine_.model_bytes(shard * engine_.ranks()));
  }

 private:
  struct Gather {
    Slot slot = no_slot;
    ElementwiseKernel copy_out;
  };

  void post(std::string_view label, Count shard, Slot slot) {
    block_.all_gather(label, engine_.world, engine_.dtype(), shard, slot);
  }

  /// Gathers share one stream, so they end in the order in which they began.
  void finish_through(std::size_t count) {
    for (; finished_ < count; ++finished_) {
      const Gather& gather = gathers_[finished_];
      free_slots_ |= std::uint64_t{1} << gather.slot;
      if (engine_.ranks() == 1) continue;
      block_.wait(gather.slot);
      if (gather.copy_out.bytes > 0) block_.compute("all-gather copy-out", gather.copy_out);
    }
  }

  static_assert(slot_count == 64);

  const Engine& engine_;
  BlockBuilder& block_;
  std::vector<Gather> gathers_;
  std::vector<std::size_t> gather_of_;  ///< For each parameter, the number of its last gather, from 1.
  std::size_t finished_ = 0;
  std::uint64_t free_slots_ = ~std::uint64_t{0} << first_gather_slot;
};

/// Fills and sends the buckets of gradients.
class ReductionWriter {
 public:
  ReductionWriter(const Engine& engine, BlockBuilder& block) : engine_(engine), block_(block) {}

  void add(std::size_t parameter) {
    if (elems_ + engine_.elems_of(parameter) > engine_.options.reduce_bucket_size) send();
    elems_ += engine_.elems_of(parameter);
    shard_ += shard_of(engine_, parameter);
    ++tensors_;
  }

  void end_backward() {
    send();
    for (Slot turn = 0; turn < reductions_in_flight; ++turn) finish(turn);
  }

 private:
  void finish(Slot turn) {
    if (staged_bytes_.at(turn) == 0) return;
    if (engine_.options.overlaps) block_.wait(gradient_slot + turn);
    block_.free(MemoryKind::buffers, std::exchange(staged_bytes_.at(turn), 0));
  }

  void send() {
    if (tensors_ == 0) return;
    const ZeroOptions& options = engine_.options;
    const bool in_buffer = options.contiguous_gradients && elems_ <= options.reduce_bucket_size;
    const DType dtype = options.communication_dtype;
    const Count wire_bytes = shard_ * engine_.ranks() * bytes_of(dtype);
    finish(turn_);
    staged_bytes_.at(turn_) = wire_bytes + (in_buffer ? 0 : engine_.model_bytes(elems_));
    block_.allocate(MemoryKind::buffers, staged_bytes_.at(turn_));
    // Gradients are copied into the bucket, sorted by owner and divided; the result is added to the rank's own.
    const Count moved_bytes =
        (in_buffer ? 3 : 1) * engine_.model_bytes(elems_) + 3 * wire_bytes + 3 * engine_.accumulated_bytes(shard_);
    block_.compute("fill bucket", ElementwiseKernel{moved_bytes, 2 * tensors_ + 2});
    const Slot slot = engine_.options.overlaps ? static_cast<Slot>(gradient_slot + turn_) : no_slot;
    if (in_buffer && !options.reduce_scatter) {
      block_.all_reduce("gradient bucket", engine_.world, dtype, elems_, slot);
    } else {
      block_.reduce_scatter("gradient bucket", engine_.world, dtype, shard_, slot);
    }
    if (!engine_.options.overlaps) finish(turn_);
    turn_ = static_cast<Slot>((turn_ + 1) % reductions_in_flight);
    elems_ = shard_ = tensors_ = 0;
  }

  const Engine& engine_;
  BlockBuilder& block_;
  Count elems_ = 0;
  Count shard_ = 0;
  Count tensors_ = 0;
  Slot turn_ = 0;
  std::array<Count, reductions_in_flight> staged_bytes_{};
};

class Partitioned final : public DataParallel {
 public:
  explicit Partitioned(Engine engine)
      : engine_(std::move(engine)),
        walk_(walk_modules(engine_.chunk, engine_.options.memory_efficient_linear)),
        coordinator_(engine_, walk_),
        shards_(engine_.parameters.size()) {
    for (std::size_t parameter = 0; parameter < shards_.size(); ++parameter)
      shards_[parameter] = shard_of(engine_, parameter);
    write_passes();
  }

  void allocate(BlockBuilder& block) override {
    const ZeroOptions& options = engine_.options;
    Count owned = 0;
    Count persistent = 0;
    for (std::size_t parameter = 0; parameter < shards_.size(); ++parameter) {
      owned += shards_[parameter];
      if (coordinator_.is_persistent(parameter)) persistent += shards_[parameter] * engine_.ranks();
    }
    block.allocate(MemoryKind::weights, engine_.model_bytes(owned + persistent));
    block.allocate(MemoryKind::gradients, engine_.accumulated_bytes(owned));
    block.allocate(MemoryKind::optimizer, owned * options.optimizer.state_bytes());
    if (options.contiguous_gradients)
      block.allocate(MemoryKind::buffers, engine_.model_bytes(options.reduce_bucket_size));
  }

  void synchronize_weights(BlockBuilder& block) override {
    const bool zero_init = engine_.options.zero_init;
    BlockBuilder broadcasts(engine_.workload);
    engine_.broadcast_parameters(broadcasts);
    block.run(broadcasts.finish(), zero_init ? 1 : 2);
    // zero.Init partitions each module as it is made, and a head is made with a weight of its own before it is tied.
    for (const LoweredLayer* layer : engine_.chunk.layers) {
      if (!zero_init || layer->borrowed_elems == 0) continue;
      block.broadcast("initial parameter", engine_.world, engine_.dtype(), layer->borrowed_elems);
    }
    for (int left = 3; left > 0; --left) block.barrier("optimizer set-up", engine_.world);
    for (const Count shard : shards_) block.all_gather("hook a gradient", engine_.world, engine_.dtype(), shard);
  }

  BlockId forward(std::size_t /*chunk*/, Position /*position*/) override { return forward_; }
  BlockId backward(std::size_t /*chunk*/, Position /*position*/) override { return backward_; }

  void inspect_gradients(BlockBuilder& block) override {
    if (engine_.options.checks_overflow) {
      block.all_reduce("overflow", engine_.world, DType::uint8, 1);
      block.synchronize();
    }
    for (const Bucket& group : sub_groups()) {
      engine_.options.optimizer.write_norm(block, {group.size, static_cast<Count>(group.end - group.begin)});
      block.all_reduce("gradient norm", engine_.world, DType::fp64, 1);
    }
  }

  void update(BlockBuilder& block) override {
    for (const Bucket& group : sub_groups()) engine_.write_update(block, group.size);
    for (std::size_t parameter = 0; parameter < shards_.size(); ++parameter) {
      if (!coordinator_.is_persistent(parameter)) continue;
      block.all_gather("persistent parameter", engine_.world, engine_.dtype(), shards_[parameter]);
    }
  }

 private:
  std::vector<Bucket> sub_groups() const { return fill_buckets(shards_, {.cap = engine_.options.sub_group_size}); }

  void write_passes() {
    SharedBlocks blocks(engine_.workload);
    GatherWriter gathers(engine_, blocks.piece());
    ReductionWriter reductions(engine_, blocks.piece());
    const auto write = [&](const Visit& visit) {
      switch (visit.kind) {
        case Visit::Kind::enter: {
          const auto [needed, prefetched] = coordinator_.enter(visit);
          gathers.start("fetch", needed);
          gathers.wait_for(visit);
          gathers.start("prefetch", prefetched);
          break;
        }
        case Visit::Kind::leave:
          gathers.drop(coordinator_.leave(visit));
          break;
        case Visit::Kind::gradient:
          reductions.add(visit.first);
          break;
        case Visit::Kind::compute:
          blocks.piece().run(visit.block);
          break;
        case Visit::Kind::layer_end:
          blocks.end_piece();
          break;
      }
    };
    std::ranges::for_each(walk_.forward, write);
    forward_ = blocks.finish("forward");
    std::ranges::for_each(walk_.backward, write);
    reductions.end_backward();
    gathers.drop(coordinator_.end_backward());
    backward_ = blocks.finish("backward");
  }

  Engine engine_;
  ModuleWalk walk_;
  Coordinator coordinator_;
  std::vector<Count> shards_;
  BlockId forward_ = no_block;
  BlockId backward_ = no_block;
};

}  // namespace

std::unique_ptr<DataParallel> make_partitioned(Engine engine) {
  return std::make_unique<Partitioned>(std::move(engine));
}

}  // namespace tutti::zero
