#pragma once

#include "frameworks/common/pipeline.hpp"
#include "frameworks/nanotron/context.hpp"
#include "frameworks/nanotron/split.hpp"

namespace tutti::nanotron {

inline constexpr Slot gradient_slot = first_framework_slot;

struct Stage {
  Count index = 0;
  StageBlocks blocks;
  std::vector<Parameter> input_parameters;
  std::vector<Parameter> output_parameters;
  Count elems = 0;
  Count replicated_elems = 0;
  Count tensors = 0;
  bool holds_tied_copy = false;  ///< Of an embedding whose other copy is on another stage.
};

std::vector<Parameter> list_layer_parameters(const Job& job);
Stage make_stage(const Context& context, const StageBlocks& blocks, Count index);

Passes write_passes(const Context& context, Transformer& transformer, const Stage& stage);

/// Everything before the first step: the calls of start-up, and the memory that stays for the whole run.
BlockId write_setup(const Context& context, const Stage& stage, Count workspace_bytes);

/// Everything after the last backward pass.
BlockId write_optimizer_step(const Context& context, const Stage& stage);

}  // namespace tutti::nanotron
