#include "frameworks/megatron/interleaved.hpp"

#include <algorithm>

namespace tutti::megatron {
namespace {

const Chunk& chunk_at(const Stage& stage, Count position) { return *stage.chunks[static_cast<std::size_t>(position)]; }

bool is_odd(const Stage& stage) { return stage.index % 2 == 1; }

}  // namespace

InterleavedSchedule::InterleavedSchedule(const Context& context, const Neighbours& neighbours)
    : context_(context),
      neighbours_(neighbours),
      order_{.chunks = context.job.layout.vpp,
             .microbatches = context.job.microbatches(),
             .group = context.settings.microbatch_group},
      aligns_gathers_(context.settings.overlap_param_gather && context.settings.align_param_gather &&
                      (context.replica_count(false) > 1 || context.replica_count(true) > 1)) {}

void InterleavedSchedule::post_gathers(BlockBuilder& block, const Stage& stage, Count chunk) const {
  for (const GradientBucket& bucket : chunk_at(stage, chunk).buckets) {
    emit_parameter_gather(block, context_, bucket, gather_slot(chunk, false));
  }
}

// All stages post a chunk's gathers when the first stage begins the chunk before it.
Count InterleavedSchedule::add_gathers(Beat& beat, const Stage& stage, Count turn, const InterleavedOrder::Turn& own) {
  const Count leader_turn = turn + stage.index;
  if (!aligns_gathers_ || turn >= order_.period()) return own.alike;
  BlockBuilder block(context_.workload);
  Count alike = own.alike;
  if (leader_turn < order_.turns()) {
    const InterleavedOrder::Turn leader = order_.at(leader_turn);
    const Count next = leader.chunk + 1;
    if (leader.microbatch == 0 && next > 1 && next < order_.chunks) post_gathers(block, stage, next);
    alike = std::min(alike, leader.alike);
  }
  if (own.microbatch == 0) block.wait(gather_slot(own.chunk, false));
  beat.before = block.finish();
  return alike;
}

// The stage that leads a direction hears from the one that ends it, which runs pp - 1 turns behind, and hears nothing
// once a micro-batch has passed the last chunk.
Count InterleavedSchedule::add_receive(Beat& beat, Messages message, bool leads, Count turn) const {
  if (turn == order_.turns() - 1) return 1;
  if (!leads) {
    beat.messages |= message;
    return order_.turns();
  }
  const Count sender_turn = turn - (context_.job.layout.pp - 1);
  if (sender_turn < 0) return -sender_turn;
  const InterleavedOrder::Turn sender = order_.at(sender_turn);
  if (sender.chunk != order_.chunks - 1) beat.messages |= message;
  return sender.alike;
}

Count InterleavedSchedule::add_forward(Beat& beat, const Stage& stage, Count turn) {
  const InterleavedOrder::Turn own = order_.at(turn);
  const Chunk& chunk = chunk_at(stage, own.chunk);
  beat.forward = own.microbatch == 0 ? chunk.passes.first_forward : chunk.passes.forward;
  beat.awaits_activations = !chunk.has_input;
  if (!chunk.has_output) beat.messages |= send_forward;
  const Count alike = add_gathers(beat, stage, turn, own);
  return std::min(alike, add_receive(beat, recv_forward, stage.first, turn));
}

// All stages start a chunk's reductions when the first stage would have finished it, had it not run behind them.
Count InterleavedSchedule::add_backward(Beat& beat, const Stage& stage, Count turn) const {
  const Count last = order_.microbatches - 1;
  const InterleavedOrder::Turn own = order_.at(turn);
  const Chunk& chunk = chunk_at(stage, order_.chunks - 1 - own.chunk);
  beat.backward = own.microbatch == last ? chunk.passes.last_backward : chunk.passes.backward;
  beat.awaits_gradients = !chunk.has_output;
  if (!chunk.has_input) beat.messages |= send_backward;
  const Count alike = std::min(own.alike, add_receive(beat, recv_backward, stage.last, turn));
  if (chunk.start_reductions == no_block) return alike;
  if (turn < stage.index) return std::min(alike, stage.index - turn);
  const InterleavedOrder::Turn earlier = order_.at(turn - stage.index);
  if (earlier.microbatch == last) beat.after = chunk_at(stage, order_.chunks - 1 - earlier.chunk).start_reductions;
  return std::min(alike, earlier.alike);
}

void InterleavedSchedule::exchange(BlockBuilder& block, Messages messages, bool odd_stage) const {
  if (context_.settings.overlap_p2p) {
    neighbours_.exchange_singly(block, messages, odd_stage);
  } else {
    neighbours_.exchange_in_batch(block, messages);
  }
}

// Only steady beats run their traffic beside compute.
void InterleavedSchedule::write_overlapped(BlockBuilder& block, const Beat& beat) const {
  const Messages forward_messages = beat.messages & (send_forward | recv_forward);
  const Messages backward_messages = beat.messages & (send_backward | recv_backward);
  const bool steady = beat.period == Period::steady;
  if (steady && beat.awaits_activations) block.wait(recv_forward_slot);
  block.run(beat.before);
  block.run(beat.forward);
  if (steady) {
    const bool waits_at_once = context_.settings.deallocate_pipeline_outputs;
    if (!waits_at_once) block.wait(send_forward_slot);
    neighbours_.post(block, forward_messages, beat.odd_stage);
    if (waits_at_once) block.wait(send_forward_slot);
  } else {
    neighbours_.exchange_singly(block, forward_messages, beat.odd_stage);
  }
  if (beat.awaits_gradients) block.wait(recv_backward_slot);
  block.run(beat.backward);
  block.run(beat.after);
  if (steady) block.wait(send_backward_slot);
  if (beat.period == Period::cool_down) {
    neighbours_.exchange_singly(block, backward_messages, beat.odd_stage);
  } else {
    neighbours_.post(block, backward_messages, beat.odd_stage);
  }
}

BlockId InterleavedSchedule::block_of(const Beat& beat) {
  const auto [known, is_new] = blocks_.try_emplace(beat, no_block);
  if (!is_new) return known->second;
  BlockBuilder block(context_.workload);
  if (context_.settings.overlap_p2p) {
    write_overlapped(block, beat);
  } else {
    for (const BlockId part : {beat.before, beat.forward, beat.backward, beat.after}) block.run(part);
    neighbours_.exchange_in_batch(block, beat.messages);
    // The wait after a batch is for the whole device, and so for the reductions too.
    if (beat.messages != 0 && beat.after != no_block) block.wait(gradient_slot);
  }
  return known->second = block.finish();
}

void InterleavedSchedule::emit_warm_up(BlockBuilder& step, const Stage& stage, Count warm_up) {
  for (Count turn = 0; turn < warm_up;) {
    Beat beat{.period = Period::warm_up, .odd_stage = is_odd(stage)};
    const Count times = std::min(add_forward(beat, stage, turn), std::max<Count>(warm_up - 1 - turn, 1));
    if (turn == warm_up - 1 && warm_up < order_.turns() && !stage.last) beat.messages |= recv_backward;
    step.run(block_of(beat), times);
    turn += times;
  }
}

void InterleavedSchedule::emit_steady(BlockBuilder& step, const Stage& stage, Count warm_up, Count begin, Count end) {
  for (Count turn = begin; turn < end;) {
    Beat beat{.period = Period::steady, .odd_stage = is_odd(stage)};
    const Count forwards = add_forward(beat, stage, warm_up + turn);
    const Count times = std::min({forwards, add_backward(beat, stage, turn), end - turn});
    step.run(block_of(beat), times);
    turn += times;
  }
}

void InterleavedSchedule::emit_cool_down(BlockBuilder& step, const Stage& stage, Count begin) {
  if (begin == 0) exchange(step, recv_backward, is_odd(stage));
  if (context_.settings.overlap_p2p) step.wait(send_backward_slot);
  for (Count turn = begin; turn < order_.turns();) {
    Beat beat{.period = Period::cool_down, .odd_stage = is_odd(stage)};
    const Count times = add_backward(beat, stage, turn);
    step.run(block_of(beat), times);
    turn += times;
  }
  if (context_.settings.overlap_p2p) step.wait(send_forward_slot);

  // The chunks whose turn to reduce would have come after the last backward pass.
  const Count last_group = (order_.microbatches - 1) % order_.group + 1;
  for (Count chunk = 0; chunk < order_.chunks && chunk * last_group < stage.index; ++chunk) {
    step.run(chunk_at(stage, chunk).start_reductions);
  }
}

void InterleavedSchedule::emit(BlockBuilder& step, const Stage& stage) {
  const Count later_stages = context_.job.layout.pp - stage.index - 1;
  const Count warm_up = std::min(2 * later_stages + (order_.chunks - 1) * order_.group, order_.turns());
  const Count steady = order_.turns() - warm_up;
  if (aligns_gathers_) {
    post_gathers(step, stage, 0);
    post_gathers(step, stage, 1);
  }
  if (!stage.first) exchange(step, recv_forward, is_odd(stage));
  emit_warm_up(step, stage, warm_up);

  // The beats repeat, from when every chunk has had its first micro-batch until a last or a smaller group begins.
  const Count periodic_begin = std::min(order_.group, steady);
  const Count periods = (order_.turns_in_whole_groups() - warm_up - 1 - periodic_begin) / order_.period();
  Count done = 0;
  if (periods > 1) {
    emit_steady(step, stage, warm_up, 0, periodic_begin);
    BlockBuilder period(context_.workload);
    emit_steady(period, stage, warm_up, periodic_begin, periodic_begin + order_.period());
    step.run(period.finish(), periods);
    done = periodic_begin + periods * order_.period();
  }
  emit_steady(step, stage, warm_up, done, steady);
  emit_cool_down(step, stage, steady);
}

}  // namespace tutti::megatron
