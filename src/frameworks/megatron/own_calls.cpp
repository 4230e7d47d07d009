#include "frameworks/megatron/own_calls.hpp"

#include <algorithm>

namespace tutti::megatron {
namespace {

bool has_router(const Stage& stage) {
  const auto routes = [](const LoweredOp& op) { return std::holds_alternative<op::Route>(*op.leaf->op); };
  return std::ranges::any_of(stage.chunks, [&](const Chunk* chunk) {
    return std::ranges::any_of(chunk->layers,
                               [&](const LoweredLayer* layer) { return std::ranges::any_of(layer->ops, routes); });
  });
}

}  // namespace

BlockId OwnCalls::broadcast_batch(const Chunk& chunk) const {
  const Count tokens = job_.seq_len * job_.micro_batch;
  const bool embeds = std::ranges::any_of(chunk.layers, [](const LoweredLayer* layer) {
    return !layer->ops.empty() && std::holds_alternative<op::Embedding>(*layer->ops.front().leaf->op);
  });
  BlockBuilder block(workload_);
  if (embeds) block.broadcast("batch: tokens", groups_.tp, DType::int64, tokens);
  if (chunk.has_output || (embeds && !chunk.has_input)) {
    block.broadcast("batch: labels", groups_.tp, DType::int64, tokens);
    block.broadcast("batch: loss mask", groups_.tp, DType::fp32, tokens);
  }
  if (embeds) block.broadcast("batch: positions", groups_.tp, DType::int64, tokens);
  if (settings_.attention_mask && (embeds || chunk.has_output)) {
    block.broadcast("batch: attention mask", groups_.tp, DType::boolean, tokens * job_.seq_len);
  }
  return block.finish();
}

// Delayed scaling agrees on each tensor's largest magnitude whenever a pass leaves the layers.
void OwnCalls::share_fp8_scales(Stages& stages, Chunk& chunk) const {
  Count matrices = 0;
  for (const LocalParameter* local : chunk.parameters())
    matrices += local->fp8 ? std::max<Count>(local->experts, 1) : 0;
  if (matrices == 0) return;
  const auto share = [&](Count scales_per_matrix) {
    BlockBuilder block(workload_);
    block.all_reduce("fp8 scales", groups_.stage, DType::fp32, scales_per_matrix * matrices);
    return block.finish();
  };
  const Count begin = chunk.has_input ? 1 : 0;
  chunk.layers.insert(chunk.layers.begin() + begin + chunk.decoder_layers, stages.add_calls(share(3)));
  chunk.layers.insert(chunk.layers.begin() + begin, stages.add_calls(no_block, share(2)));
}

void OwnCalls::add_to_passes(Stages& stages) const {
  for (Chunk& chunk : stages.chunks()) {
    if (settings_.delayed_scaling) share_fp8_scales(stages, chunk);
    if (const BlockId batch = broadcast_batch(chunk); batch != no_block) {
      chunk.layers.insert(chunk.layers.begin(), stages.add_calls(batch));
    }
    if (!chunk.has_output || !settings_.buffers.checks_for_nan) continue;
    BlockBuilder read_loss(workload_);
    read_loss.synchronize();
    chunk.layers.push_back(stages.add_calls(read_loss.finish()));
  }
}

void OwnCalls::set_up(BlockBuilder& block, const Stage& stage, DataParallel& replicas) const {
  const GroupId world = groups_.world;
  const auto barriers = [&](std::string_view label, int times) {
    for (int time = 0; time < times; ++time) block.barrier(label, world);
  };
  constexpr std::string_view timers = "log: timers";
  constexpr Count start_up_timers = 10;
  constexpr Count pickled_key_bytes = 50;

  barriers("log: data set helpers", 1);
  block.all_reduce("log: start time", world, DType::fp64, 1);
  block.all_reduce("log: start time", world, DType::fp64, 1);
  barriers(timers, 3);
  block.all_gather(timers, world, DType::fp32, start_up_timers);
  barriers(timers, 2);
  replicas.synchronize_weights(block);
  // Once for the dense optimizer and once for the experts', even where there are none.
  for (int optimizer = 0; optimizer < 2; ++optimizer) {
    block.all_gather("log: optimizer groups", world, DType::int64, 1);
    block.all_gather("log: optimizer groups", world, DType::uint8, pickled_key_bytes);
  }
  barriers(timers, 2);
  for (std::size_t chunk = 0; chunk < stage.chunks.size(); ++chunk) {
    barriers("log: data sets", 3);
    block.broadcast("data set flags", world, DType::int64, 3);
  }
  barriers(timers, 2);
  block.all_gather(timers, world, DType::fp32, 2);
  barriers(timers, 2);
}

void OwnCalls::log_router_losses(BlockBuilder& block, const Stage& stage) const {
  const Count layers = job_.model.layers() + job_.model.mtp.depth;
  const bool routes = has_router(stage);
  const auto log = [&](GroupId recorded_over, bool recorded) {
    constexpr std::string_view label = "log: router loss";
    block.all_reduce(label, groups_.pp, DType::fp32, layers);
    if (recorded && routes) block.all_reduce(label, recorded_over, DType::fp32, layers);
    block.all_reduce(label, groups_.dp, DType::fp32, layers);
  };
  // Megatron looks for "aux_loss" within the name, and so logs a plain loss that no router has recorded.
  if (settings_.balancing == Balancing::seq_aux_loss) log(groups_.tp_cp, false);
  if (settings_.balancing == Balancing::aux_loss || settings_.balancing == Balancing::seq_aux_loss) {
    log(groups_.tp_cp, settings_.modules.router_loss != op::Route::Loss::none);
  }
  if (settings_.router_z_loss) log(groups_.stage, true);
}

void OwnCalls::end_step(BlockBuilder& block, const Stage& stage, DataParallel& replicas) const {
  replicas.finish_gradients(block);
  if (settings_.rerun_vote) block.read_sum("log: rerun vote", groups_.world, DType::int32);
  replicas.inspect_gradients(block);
  replicas.update(block);

  block.read_sum("log: step succeeded", groups_.model, DType::int32);
  block.read_sum("log: gradient norm", groups_.model, DType::fp32);
  if (settings_.buffers.counts_zeros) block.read_sum("log: zero gradients", groups_.model, DType::fp32);
  if (stage.has_output()) block.all_reduce("log: loss", groups_.dp_cp, DType::fp32, 2);
  block.read_sum("log: learning rate", groups_.model, DType::fp32);
  if (job_.model.has_experts()) log_router_losses(block, stage);
  if (const Count depth = job_.model.mtp.depth; depth > 0 && stage.has_output()) {
    block.all_reduce("log: mtp loss", groups_.dp_cp, DType::fp32, depth);
  }
}

}  // namespace tutti::megatron
