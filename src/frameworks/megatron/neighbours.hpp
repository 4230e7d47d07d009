#pragma once

#include <array>

#include "frameworks/common/pipeline.hpp"
#include "frameworks/megatron/context.hpp"

namespace tutti::megatron {

/// A set of the four messages that a stage exchanges with its neighbours.
using Messages = unsigned;
inline constexpr Messages send_backward = 1;
inline constexpr Messages recv_forward = 2;
inline constexpr Messages send_forward = 4;
inline constexpr Messages recv_backward = 8;

/// Writes a stage's sends and receives.
class Neighbours {
 public:
  Neighbours(const Context& context, Count message_elems);

  /// One batch, after which the host waits for the device.
  void exchange_in_batch(BlockBuilder& block, Messages messages) const;
  /// Single calls, all waited for at once.
  void exchange_singly(BlockBuilder& block, Messages messages, bool odd_stage) const;
  /// Single calls, each posted to the slot of its kind.
  void post(BlockBuilder& block, Messages messages, bool odd_stage) const;

  /// For a pipeline that is not interleaved.
  StageLinks links(bool first_stage, bool last_stage);

  Count message_bytes() const { return elems_ * bytes_of(context_.job.dtype()); }

 private:
  void emit(BlockBuilder& block, Messages message, bool on_world, Slot slot) const;
  void emit_singly(BlockBuilder& block, Messages messages, bool odd_stage, Slot shared_slot) const;
  BlockId batch_block(Messages messages);

  const Context& context_;
  Count elems_;
  std::array<BlockId, 16> batches_;
};

}  // namespace tutti::megatron
