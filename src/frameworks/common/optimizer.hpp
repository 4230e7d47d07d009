#pragma once

#include "workload/builder.hpp"

namespace tutti {

/// PyTorch's decay, lerp, mul, addcmul, sqrt, div, add and addcdiv.
inline constexpr Count unfused_adam_passes = 8;

/// One rank's share of an Adam step.
struct AdamShare {
  Count elems = 0;
  Count tensors = 1;
  DType weight_dtype = DType::bf16;  ///< Below fp32, the update goes through an fp32 master copy.
  DType gradient_dtype = DType::fp32;
  bool fused = true;             ///< One pass over the state, and not one for each arithmetic step.
  bool multi_tensor = true;      ///< A launch takes many tensors, and not one.
  bool always_clips = true;      ///< Otherwise only when the norm is over the limit, which in a steady step it is not.
  bool zeroes_gradients = true;  ///< Otherwise they are freed.
};

/// The pass over the gradients that finds their norm.
void emit_gradient_norm(BlockBuilder& block, const AdamShare& share);
/// Clipping, the update, the copy to the weights and zeroing the gradients.
void emit_adam_step(BlockBuilder& block, const AdamShare& share);

}  // namespace tutti
