#include <algorithm>
#include <array>
#include <bit>

#include "base/numbers.hpp"
#include "frameworks/common/buckets.hpp"
#include "frameworks/common/transformer.hpp"
#include "frameworks/deepspeed/coordinator.hpp"

namespace tutti::deepspeed {
namespace {

/// DeepSpeed lets the host run only a few reductions ahead.
constexpr Slot reductions_in_flight = 2;
constexpr Slot first_gather_slot = first_framework_slot + reductions_in_flight;

Count shard_of(const Engine& engine, std::size_t parameter) {
  return ceil_div(engine.elems_of(parameter), engine.ranks());
}

/// Writes the gathers that the coordinator asks for, and waits for each where a parameter of it is first used.
class GatherWriter {
 public:
  GatherWriter(const Engine& engine, BlockBuilder& block)
      : engine_(engine), block_(block), gather_of_(engine.walk.parameters.size()) {}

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
    if (engine_.settings.sequential_gathers) {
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
    block_.all_gather(label, engine_.world, engine_.job.dtype(), shard, slot);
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
    if (elems_ + engine_.elems_of(parameter) > engine_.settings.reduce_bucket_size) send();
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
    if (engine_.job.overlap) block_.wait(first_framework_slot + turn);
    block_.free(MemoryKind::buffers, std::exchange(staged_bytes_.at(turn), 0));
  }

  void send() {
    if (tensors_ == 0) return;
    const Settings& settings = engine_.settings;
    const bool in_buffer = settings.contiguous_gradients && elems_ <= settings.reduce_bucket_size;
    const DType dtype = settings.communication_dtype;
    const Count wire_bytes = shard_ * engine_.ranks() * bytes_of(dtype);
    finish(turn_);
    staged_bytes_.at(turn_) = wire_bytes + (in_buffer ? 0 : engine_.model_bytes(elems_));
    block_.allocate(MemoryKind::buffers, staged_bytes_.at(turn_));
    // Gradients are copied into the bucket, sorted by owner and divided; the result is added to the rank's own.
    const Count moved_bytes = (in_buffer ? 3 : 1) * engine_.model_bytes(elems_) + 3 * wire_bytes +
                              3 * shard_ * bytes_of(settings.accumulation_dtype);
    block_.compute("fill bucket", ElementwiseKernel{moved_bytes, 2 * tensors_ + 2});
    const Slot slot = engine_.job.overlap ? static_cast<Slot>(first_framework_slot + turn_) : no_slot;
    if (in_buffer && !settings.reduce_scatter) {
      block_.all_reduce("gradient bucket", engine_.world, dtype, elems_, slot);
    } else {
      block_.reduce_scatter("gradient bucket", engine_.world, dtype, shard_, slot);
    }
    if (!engine_.job.overlap) finish(turn_);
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

BlockId partitioned_microbatch(const Engine& engine, Coordinator& coordinator) {
  SharedBlocks blocks(engine.workload);
  GatherWriter gathers(engine, blocks.piece());
  ReductionWriter reductions(engine, blocks.piece());
  const auto write = [&](const std::vector<Visit>& visits) {
    for (const Visit& visit : visits) {
      switch (visit.kind) {
        case Visit::Kind::enter: {
          const auto [needed, prefetched] = coordinator.enter(visit);
          gathers.start("fetch", needed);
          gathers.wait_for(visit);
          gathers.start("prefetch", prefetched);
          break;
        }
        case Visit::Kind::leave:
          gathers.drop(coordinator.leave(visit));
          break;
        case Visit::Kind::gradient:
          reductions.add(visit.first);
          break;
        case Visit::Kind::compute:
          blocks.piece().run(visit.block);
          break;
        case Visit::Kind::section_end:
          blocks.end_piece();
          break;
      }
    }
  };
  BlockBuilder microbatch(engine.workload);
  write(engine.walk.forward);
  microbatch.run(blocks.finish("forward"));
  write(engine.walk.backward);
  reductions.end_backward();
  gathers.drop(coordinator.end_backward());
  microbatch.run(blocks.finish("backward"));
  return microbatch.finish();
}

BlockId partitioned_init(const Engine& engine, const Coordinator& coordinator, const std::vector<Count>& shards) {
  const Settings& settings = engine.settings;
  BlockBuilder block(engine.workload);
  Count owned = 0;
  Count persistent = 0;
  for (std::size_t parameter = 0; parameter < shards.size(); ++parameter) {
    owned += shards[parameter];
    if (coordinator.is_persistent(parameter)) persistent += shards[parameter] * engine.ranks();
  }
  block.allocate(MemoryKind::weights, engine.model_bytes(owned + persistent));
  block.allocate(MemoryKind::gradients, owned * bytes_of(settings.accumulation_dtype));
  block.allocate(MemoryKind::buffers, engine.walk.workspace_bytes);
  engine.take_optimizer_state(block, owned);
  if (settings.contiguous_gradients)
    block.allocate(MemoryKind::buffers, engine.model_bytes(settings.reduce_bucket_size));

  BlockBuilder broadcasts(engine.workload);
  engine.broadcast_parameters(broadcasts);
  block.run(broadcasts.finish(), settings.zero_init ? 1 : 2);
  // zero.Init partitions each module as it is made, and a head is made with a weight of its own before it is tied.
  if (settings.zero_init && engine.job.model.tied_embeddings) {
    block.broadcast("initial parameter", engine.world, engine.job.dtype(), engine.elems_of(0));
  }
  for (int left = 3; left > 0; --left) block.barrier("optimizer set-up", engine.world);
  for (const Count shard : shards) block.all_gather("hook a gradient", engine.world, engine.job.dtype(), shard);
  return block.finish();
}

BlockId partitioned_optimizer(const Engine& engine, const Coordinator& coordinator, const std::vector<Count>& shards) {
  BlockBuilder block(engine.workload);
  if (engine.settings.checks_overflow) {
    block.all_reduce("overflow", engine.world, DType::uint8, 1);
    block.synchronize();
  }
  const std::vector<Bucket> sub_groups = fill_buckets(shards, {.cap = engine.settings.sub_group_size});
  for (const Bucket& group : sub_groups) {
    engine.emit_norm(block, group.size, static_cast<Count>(group.end - group.begin));
    block.all_reduce("gradient norm", engine.world, DType::fp64, 1);
  }
  for (const Bucket& group : sub_groups) engine.emit_update(block, group.size);
  for (std::size_t parameter = 0; parameter < shards.size(); ++parameter) {
    if (!coordinator.is_persistent(parameter)) continue;
    block.all_gather("persistent parameter", engine.world, engine.job.dtype(), shards[parameter]);
  }
  return block.finish("optimizer");
}

}  // namespace

Program partitioned_program(const Engine& engine) {
  std::vector<Count> shards(engine.walk.parameters.size());
  for (std::size_t parameter = 0; parameter < shards.size(); ++parameter)
    shards[parameter] = shard_of(engine, parameter);
  Coordinator coordinator(engine);
  BlockBuilder step(engine.workload);
  step.run(partitioned_microbatch(engine, coordinator), engine.job.microbatches());
  step.run(partitioned_optimizer(engine, coordinator, shards));
  return {.init = partitioned_init(engine, coordinator, shards), .step = step.finish()};
}

}  // namespace tutti::deepspeed
