#pragma once

#include <map>

#include "frameworks/megatron/neighbours.hpp"
#include "frameworks/megatron/stage.hpp"

namespace tutti::megatron {

/// Megatron's interleaved 1F1B. A stage makes some forward passes to warm up, then a forward and a backward pass in
/// turn, then the backward passes that remain. Each such beat ends by sending its results and receiving the inputs of
/// the next, around a ring of stages. Beats that do the same are one block, on all stages.
class InterleavedSchedule {
 public:
  InterleavedSchedule(const Context& context, const Neighbours& neighbours);

  void emit(BlockBuilder& step, const Stage& stage);

 private:
  enum class Period : std::uint8_t { warm_up, steady, cool_down };

  struct Beat {
    Period period = Period::steady;
    bool odd_stage = false;
    bool awaits_activations = false;
    bool awaits_gradients = false;
    Messages messages = 0;
    BlockId before = no_block;  ///< Posts and awaits aligned parameter gathers.
    BlockId forward = no_block;
    BlockId backward = no_block;
    BlockId after = no_block;  ///< Starts aligned gradient reductions.

    auto operator<=>(const Beat&) const = default;
  };

  // Each adds one pass to the beat, and gives for how many turns in a row the pass stays the same.
  Count add_forward(Beat& beat, const Stage& stage, Count turn);
  Count add_backward(Beat& beat, const Stage& stage, Count turn) const;
  Count add_gathers(Beat& beat, const Stage& stage, Count turn, const InterleavedOrder::Turn& own);
  Count add_receive(Beat& beat, Messages message, bool leads, Count turn) const;

  void emit_warm_up(BlockBuilder& step, const Stage& stage, Count warm_up);
  void emit_steady(BlockBuilder& step, const Stage& stage, Count warm_up, Count begin, Count end);
  void emit_cool_down(BlockBuilder& step, const Stage& stage, Count begin);
  void post_gathers(BlockBuilder& block, const Stage& stage, Count chunk) const;
  void exchange(BlockBuilder& block, Messages messages, bool odd_stage) const;

  BlockId block_of(const Beat& beat);
  void write_overlapped(BlockBuilder& block, const Beat& beat) const;

  const Context& context_;
  const Neighbours& neighbours_;
  InterleavedOrder order_;
  bool aligns_gathers_;
  std::map<Beat, BlockId> blocks_;
};

}  // namespace tutti::megatron
