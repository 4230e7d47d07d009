#pragma once

#include <map>

#include "frameworks/common/pipeline.hpp"
#include "frameworks/nanotron/context.hpp"
#include "frameworks/nanotron/split.hpp"

namespace tutti::nanotron {

/// Writes the stages' sends and receives. A tensor is three messages: a header, its shape and strides, and its data.
/// Neighbours both send before they receive, so sends are buffered.
class LinkWriter {
 public:
  LinkWriter(const Context& context, Count hidden_state_elems)
      : context_(context), hidden_state_elems_(hidden_state_elems) {}

  /// `next` is null for the last stage.
  StageLinks links(Count stage, const StageBlocks& own, const StageBlocks* next);

  /// Of what the stage receives for one micro-batch.
  Count input_bytes(const StageBlocks& stage) const;

 private:
  /// What a stage receives, which depends on its first block.
  enum class Input : std::uint8_t { states_and_mask, states, logits, fp32_logits };

  struct Payload {
    DType dtype = DType::bf16;
    Count elems = 0;
    Count dimensions = 3;
  };

  static Input input_of(const StageBlocks& stage);
  Payload payload(Input input) const;
  void transfer(BlockBuilder& block, std::string_view label, bool sends, Count offset, const Payload& tensor) const;
  void write_towards_previous(StageLinks& links, Input input) const;
  void write_towards_next(StageLinks& links, Input input) const;

  const Context& context_;
  Count hidden_state_elems_;
  std::map<Input, StageLinks> towards_previous_;
  std::map<Input, StageLinks> towards_next_;
};

}  // namespace tutti::nanotron
