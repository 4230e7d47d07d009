#include <algorithm>
#include <array>
#include <numeric>

#include "parallel/data_parallel/buckets.hpp"
#include "parallel/data_parallel/shared_blocks.hpp"
#include "parallel/data_parallel/zero/coordinator.hpp"
#include "parallel/data_parallel/zero/transfers.hpp"

namespace tutti::zero {
namespace {

class Partitioned final : public DataParallel {
 public:
  explicit Partitioned(Engine engine)
      : engine_(std::move(engine)),
        walk_(walk_modules(engine_.chunk, engine_.options.memory_efficient_linear)),
        coordinator_(engine_, walk_),
        blocks_(engine_.workload) {
    for (std::size_t parameter = 0; parameter < engine_.parameters.size(); ++parameter) {
      if (engine_.trains(parameter)) trained_shards_.push_back(engine_.shard_of(parameter));
    }
  }

  void allocate(BlockBuilder& block) override {
    const ZeroOptions& options = engine_.options;
    Count owned_bytes = 0;
    Count persistent_bytes = 0;
    for (std::size_t parameter = 0; parameter < engine_.parameters.size(); ++parameter) {
      owned_bytes += engine_.shard_bytes(parameter);
      if (coordinator_.is_persistent(parameter)) persistent_bytes += engine_.shard_bytes(parameter) * engine_.ranks();
    }
    const Count trained = std::reduce(trained_shards_.begin(), trained_shards_.end());
    block.allocate(MemoryKind::weights, owned_bytes, options.offloads_parameters);
    block.allocate(MemoryKind::weights, persistent_bytes);
    if (const auto& secondary = engine_.groups.secondary)
      block.allocate(MemoryKind::weights, owned_bytes * engine_.ranks() / engine_.workload.groups[*secondary].size);
    block.allocate(MemoryKind::gradients, engine_.accumulated_bytes(trained), engine_.offloads());
    engine_.allocate_state(block, trained);
    if (options.contiguous_gradients)
      block.allocate(MemoryKind::buffers, engine_.model_bytes(options.reduce_bucket_size));
  }

  void synchronize_weights(BlockBuilder& block) override {
    const bool zero_init = engine_.options.zero_init;
    const ZeroGroups& groups = engine_.groups;
    block.repeat(zero_init ? 1 : 2, [&](BlockBuilder& broadcasts) { engine_.broadcast_parameters(broadcasts); });
    // zero.Init partitions each module as it is made, and a head is made with a weight of its own before it is tied.
    for (const LoweredLayer* layer : engine_.chunk.layers) {
      if (!zero_init || layer->borrowed_elems == 0) continue;
      block.broadcast("initial parameter", groups.world, engine_.dtype(), layer->borrowed_elems);
    }
    for (int left = 3; left > 0; --left) block.barrier("optimizer set-up", groups.world);
    for (std::size_t parameter = 0; parameter < engine_.parameters.size(); ++parameter) {
      if (engine_.trains(parameter))
        block.all_gather("hook a gradient", groups.shards, engine_.dtype_of(parameter), engine_.shard_of(parameter));
    }
  }

  BlockId forward(std::size_t /*chunk*/, Position position) override { return passes_at(position).forward; }
  BlockId backward(std::size_t /*chunk*/, Position position) override { return passes_at(position).backward; }

  void inspect_gradients(BlockBuilder& block) override {
    if (engine_.options.checks_overflow) {
      block.all_reduce("overflow", engine_.groups.shards, DType::uint8, 1);
      block.synchronize();
    }
    for (const Bucket& group : sub_groups()) {
      engine_.options.optimizer.on_device().write_norm(block,
                                                       {group.size, static_cast<Count>(group.end - group.begin)});
      block.all_reduce("gradient norm", engine_.groups.shards, engine_.offloads() ? DType::fp32 : DType::fp64, 1);
    }
  }

  void update(BlockBuilder& block) override {
    const GroupId shards = engine_.groups.shards;
    for (const Bucket& group : sub_groups()) {
      engine_.options.optimizer.write_matrix_exchange(block, shards, engine_.ranks(), group.size);
      engine_.write_update(block, group.size);
    }
    for (std::size_t parameter = 0; parameter < engine_.parameters.size(); ++parameter) {
      if (!coordinator_.is_persistent(parameter)) continue;
      if (engine_.options.offloads_parameters)
        engine_.groups.host->to_device(block, "parameters", engine_.shard_bytes(parameter));
      block.all_gather("persistent parameter", shards, engine_.dtype_of(parameter), engine_.shard_of(parameter));
    }
  }

 private:
  struct Passes {
    BlockId forward = no_block;
    BlockId backward = no_block;
  };

  std::vector<Bucket> sub_groups() const {
    return fill_buckets(trained_shards_, {.cap = engine_.options.sub_group_size});
  }

  /// Without hpZ, MiCS and offload all micro-batches are alike.
  const Passes& passes_at(Position position) {
    position.first = position.first && engine_.groups.secondary;
    position.last = position.last && (engine_.groups.replicas || engine_.offloads());
    std::optional<Passes>& known = passes_.at((position.first ? 2 : 0) + (position.last ? 1 : 0));
    if (!known) known = write_passes(position);
    return *known;
  }

  Passes write_passes(Position position) {
    Coordinator coordinator = coordinator_;
    GatherWriter gathers(engine_, blocks_.piece(), position);
    ReductionWriter reductions(engine_, blocks_.piece(), position);
    const auto write = [&](const Visit& visit) {
      switch (visit.kind) {
        case Visit::Kind::enter: {
          const auto [needed, prefetched] = coordinator.enter(visit);
          const Count parameters = std::ssize(needed) + std::ssize(prefetched);
          blocks_.piece().compute("hooks", HostOperations{module_operations + parameters * gather_operations});
          gathers.start("fetch", needed);
          gathers.wait_for(visit);
          gathers.start("prefetch", prefetched);
          break;
        }
        case Visit::Kind::leave:
          gathers.drop(coordinator.leave(visit));
          break;
        case Visit::Kind::gradient:
          blocks_.piece().compute("hooks", HostOperations{gradient_operations});
          reductions.add(visit.first);
          break;
        case Visit::Kind::compute:
          blocks_.piece().run(visit.block);
          break;
        case Visit::Kind::begin_recomputation:
        case Visit::Kind::end_recomputation:
          coordinator.set_recomputing(visit.kind == Visit::Kind::begin_recomputation);
          break;
        case Visit::Kind::leave_recomputing_module:
          gathers.drop(coordinator.leave_recomputing_module());
          break;
        case Visit::Kind::layer_end:
          blocks_.end_piece();
          break;
      }
    };
    std::ranges::for_each(walk_.forward, write);
    const BlockId forward = blocks_.finish("forward");
    std::ranges::for_each(walk_.backward, write);
    reductions.end_backward();
    gathers.drop(coordinator.end_backward());
    return {forward, blocks_.finish("backward")};
  }

  Engine engine_;
  ModuleWalk walk_;
  Coordinator coordinator_;  ///< At the start of a steady micro-batch.
  SharedBlocks blocks_;
  std::vector<Count> trained_shards_;
  std::array<std::optional<Passes>, 4> passes_;
};

}  // namespace

std::unique_ptr<DataParallel> make_partitioned(Engine engine) {
  return std::make_unique<Partitioned>(std::move(engine));
}

}  // namespace tutti::zero
