#include "parallel/data_parallel/zero/engine.hpp"

namespace tutti {

void zero::Engine::broadcast_parameters(BlockBuilder& block) const {
  for (const bool added_later : {false, true}) {
    for (const LocalParameter* local : parameters) {
      if ((options.stage == 3 && options.zero_init && local->parameter->is_adapter) == added_later)
        block.broadcast("initial parameter", groups.world, local->dtype, local->elems);
    }
  }
}

void zero::Engine::allocate_state(BlockBuilder& block, Count elems) const {
  options.optimizer.allocate_state(block, elems);
  if (offloads()) block.allocate(MemoryKind::gradients, elems * bytes_of(DType::fp32), true);
}

void zero::Engine::write_update(BlockBuilder& block, Count elems) const {
  if (offloads()) {
    Optimizer on_host = options.optimizer;
    on_host.gradient_dtype = DType::fp32;
    on_host.zeroes_gradients = false;
    on_host.write_update(block, {elems});
    if (!options.offloads_parameters) groups.host->to_device(block, "updated parameters", model_bytes(elems));
    return;
  }
  const Count copy_bytes = options.optimizer.master_weights ? elems * bytes_of(DType::fp32) : 0;
  block.allocate(MemoryKind::buffers, copy_bytes);
  options.optimizer.write_update(block, {elems});
  block.free(MemoryKind::buffers, copy_bytes);
}

std::unique_ptr<DataParallel> make_zero(Workload& workload, const Stage& stage, const ZeroGroups& groups,
                                        Count microbatches, const ZeroOptions& options) {
  zero::Engine engine{workload, stage.only_chunk("ZeRO"), groups, microbatches, options};
  for (const LocalParameter* parameter : engine.parameters) engine.options.optimizer.include(*parameter);
  return options.stage == 3 ? zero::make_partitioned(std::move(engine)) : zero::make_replicated(std::move(engine));
}

StateBytes state_bytes(const ZeroOptions& options, Count shards, Count microbatches) {
  const Optimizer& optimizer = options.optimizer;
  const auto share = [&](Count bytes, int from_stage) {
    return static_cast<double>(bytes) / static_cast<double>(options.stage >= from_stage ? shards : 1);
  };
  // Below stage 2 the first backward pass creates the gradients.
  const Count weight = bytes_of(optimizer.weight_dtype);
  const Count partitioned = optimizer.on_host ? 0 : bytes_of(optimizer.gradient_dtype);
  const Count gradient = options.stage >= 2 ? partitioned : microbatches > 1 ? weight : 0;
  const double weights_held = options.offloads_parameters ? 0 : share(1, 3);
  return {.dense = share(optimizer.state_bytes(), 1) + share(gradient, 2) + weights_held * static_cast<double>(weight),
          .frozen_share = weights_held};
}

}  // namespace tutti
