#include "parallel/data_parallel/zero/engine.hpp"

namespace tutti {

void zero::Engine::broadcast_parameters(BlockBuilder& block) const {
  for (const LocalParameter* parameter : parameters)
    block.broadcast("initial parameter", world, dtype(), parameter->elems);
}

void zero::Engine::write_update(BlockBuilder& block, Count elems) const {
  const Count copy_bytes = options.optimizer.master_weights ? elems * bytes_of(DType::fp32) : 0;
  block.allocate(MemoryKind::buffers, copy_bytes);
  options.optimizer.write_update(block, {elems});
  block.free(MemoryKind::buffers, copy_bytes);
}

std::unique_ptr<DataParallel> make_zero(Workload& workload, const Stage& stage, GroupId replicas, Count microbatches,
                                        const ZeroOptions& options) {
  zero::Engine engine{workload, stage.only_chunk("ZeRO"), replicas, microbatches, options};
  return options.stage == 3 ? zero::make_partitioned(std::move(engine)) : zero::make_replicated(std::move(engine));
}

StateBytes state_bytes(const ZeroOptions& options, Count replicas, Count microbatches) {
  const Optimizer& optimizer = options.optimizer;
  const auto share = [&](Count bytes, int from_stage) {
    return static_cast<double>(bytes) / static_cast<double>(options.stage >= from_stage ? replicas : 1);
  };
  // Below stage 2 the first backward pass creates the gradients.
  const Count weight = bytes_of(optimizer.weight_dtype);
  const Count gradient = options.stage >= 2 ? bytes_of(optimizer.gradient_dtype) : microbatches > 1 ? weight : 0;
  return {share(optimizer.state_bytes(), 1) + share(gradient, 2) + share(weight, 3)};
}

}  // namespace tutti
