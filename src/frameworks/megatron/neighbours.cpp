#include "frameworks/megatron/neighbours.hpp"

namespace tutti::megatron {
namespace {

constexpr bool is_send(Messages message) { return message == send_forward || message == send_backward; }

constexpr Slot slot_of(Messages message) {
  if (message == send_forward) return send_forward_slot;
  if (message == recv_forward) return recv_forward_slot;
  return message == send_backward ? send_backward_slot : recv_backward_slot;
}

}  // namespace

Neighbours::Neighbours(const Context& context, Count message_elems)
    : context_(context), elems_(message_elems), batches_() {
  batches_.fill(no_block);
}

void Neighbours::emit(BlockBuilder& block, Messages message, bool on_world, Slot slot) const {
  const std::string_view label =
      message == send_forward || message == recv_forward ? "activations" : "activation gradients";
  const GroupId group = on_world ? context_.groups.world : context_.groups.pp;
  const Count towards_next = message == send_forward || message == recv_backward ? 1 : -1;
  const Count offset = on_world ? (is_send(message) ? -1 : 1) * context_.grid.pp.stride : towards_next;
  if (is_send(message)) {
    block.send(label, group, offset, context_.job.dtype(), elems_, slot);
  } else {
    block.recv(label, group, offset, context_.job.dtype(), elems_, slot);
  }
}

void Neighbours::exchange_in_batch(BlockBuilder& block, Messages messages) const {
  if (messages == 0) return;
  block.begin_batch();
  for (const Messages message : {send_backward, recv_forward, send_forward, recv_backward}) {
    if ((messages & message) != 0) emit(block, message, false, no_slot);
  }
  block.end_batch();
  block.synchronize();
}

// Even stages send first and odd ones receive first. With two stages both directions would share one stream, so what
// the second sends to the first goes over the world's communicator.
void Neighbours::emit_singly(BlockBuilder& block, Messages messages, bool odd_stage, Slot shared_slot) const {
  constexpr std::array even_order{send_forward, recv_forward, send_backward, recv_backward};
  constexpr std::array odd_order{recv_forward, send_forward, recv_backward, send_backward};
  for (const Messages message : odd_stage ? odd_order : even_order) {
    if ((messages & message) == 0) continue;
    const bool on_world = context_.job.layout.pp == 2 && is_send(message) == odd_stage;
    emit(block, message, on_world, shared_slot != no_slot ? shared_slot : slot_of(message));
  }
}

void Neighbours::exchange_singly(BlockBuilder& block, Messages messages, bool odd_stage) const {
  if (messages == 0) return;
  emit_singly(block, messages, odd_stage, exchange_slot);
  block.wait(exchange_slot);
}

void Neighbours::post(BlockBuilder& block, Messages messages, bool odd_stage) const {
  emit_singly(block, messages, odd_stage, no_slot);
}

BlockId Neighbours::batch_block(Messages messages) {
  if (messages != 0 && batches_[messages] == no_block) {
    BlockBuilder block(context_.workload);
    exchange_in_batch(block, messages);
    batches_[messages] = block.finish();
  }
  return batches_[messages];
}

StageLinks Neighbours::links(bool first_stage, bool last_stage) {
  const Messages possible =
      (first_stage ? 0 : send_backward | recv_forward) | (last_stage ? 0 : send_forward | recv_backward);
  const auto batch = [&](Messages messages) { return batch_block(messages & possible); };
  return {.recv_forward = batch(recv_forward),
          .send_forward = batch(send_forward),
          .recv_backward = batch(recv_backward),
          .send_backward = batch(send_backward),
          .send_forward_recv_backward = batch(send_forward | recv_backward),
          .send_backward_recv_forward = batch(send_backward | recv_forward)};
}

}  // namespace tutti::megatron
