#pragma once

#include "frameworks/common/optimizer.hpp"
#include "frameworks/common/transformer.hpp"

// What frameworks share that wrap an ordinary PyTorch model, as Transformers and torchtitan write it.

namespace tutti {

LayerRules plain_layer_rules(const Job& job);

/// AdamW's implementations: one kernel, a kernel for each arithmetic step, or those steps tensor by tensor in Python.
enum class AdamForm : std::uint8_t { fused, foreach, loop };

/// From the settings `fused` and `foreach`, by PyTorch's rule: once either is given, the other is false unless given.
/// Throws InputError if both are true.
AdamForm adam_form_of(const Options& settings, bool fused_by_default);

/// torch.optim.AdamW, which keeps no master copy: gradients and both moments have the type of the weights.
struct TorchAdam {
  Count elems = 0;
  Count tensors = 0;
  Count largest_elems = 0;  ///< Of one tensor.
  DType dtype = DType::fp32;
  AdamForm form = AdamForm::fused;
  bool dtensors = false;
  bool clips = false;  ///< clip_grad_norm_ scales the gradients in every step, if only by 1.

  Count bytes() const { return elems * bytes_of(dtype); }

  void take_state(BlockBuilder& init) const;
  void emit_norm(BlockBuilder& block) const;
  void emit_step(BlockBuilder& block) const;
};

}  // namespace tutti
