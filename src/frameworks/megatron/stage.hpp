#pragma once

#include "frameworks/megatron/chunks.hpp"

namespace tutti::megatron {

struct Stage {
  Count index = 0;
  bool first = false;
  bool last = false;
  std::vector<const Chunk*> chunks;
};

/// One rank's parameters, with padding.
struct StageParameters {
  struct Share {
    Count elems = 0;
    Count optimized_elems = 0;  ///< Those that this rank updates.
  };

  Share dense;
  Share expert;
  Count fp8_stored_elems = 0;
  Count fp8_matrix_elems = 0;
  Count fp8_matrices = 0;
  Count summed_over_tp_elems = 0;
  Count tensors = 0;
  Count expert_layers = 0;

  Count elems() const { return dense.elems + expert.elems; }
  Count optimized_elems() const { return dense.optimized_elems + expert.optimized_elems; }
};

StageParameters count_parameters(const Context& context, const Stage& stage);

/// Everything before the first step: the calls of start-up, and the memory that stays for the whole run.
BlockId write_setup(const Context& context, const Stage& stage, const StageParameters& parameters,
                    Count workspace_bytes);

/// Everything after the last backward pass.
BlockId write_optimizer_step(const Context& context, const Stage& stage, const StageParameters& parameters);

}  // namespace tutti::megatron
