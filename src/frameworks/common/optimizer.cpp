#include "frameworks/common/optimizer.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti {
namespace {

/// A multi-tensor kernel takes at most 320 chunks of 65,536 elements, from about 36 tensors (multi_tensor_apply.cuh).
Count multi_tensor_launches(const AdamShare& share) {
  if (!share.multi_tensor) return share.tensors;
  return std::max({Count{1}, ceil_div(share.tensors, 36), ceil_div(share.elems, Count{320} * 65536)});
}

void emit_optimizer_passes(BlockBuilder& block, std::string_view label, const AdamShare& share, Count bytes_per_elem,
                           Count passes) {
  if (share.elems == 0) return;
  block.compute(label, OptimizerKernel{share.elems * bytes_per_elem, passes * multi_tensor_launches(share)});
}

}  // namespace

void emit_gradient_norm(BlockBuilder& block, const AdamShare& share) {
  emit_optimizer_passes(block, "gradient norm", share, bytes_of(share.gradient_dtype), 1);
}

void emit_adam_step(BlockBuilder& block, const AdamShare& share) {
  constexpr Count fp32 = bytes_of(DType::fp32);
  const Count gradient = bytes_of(share.gradient_dtype);
  const Count weight = bytes_of(share.weight_dtype);
  // Fused, it reads the gradient and reads and writes the weight and two moments. Unfused, it moves 20 values.
  Count bytes = (share.fused ? 7 : 20) * fp32;
  Count passes = share.fused ? 1 : unfused_adam_passes;
  const auto add_pass = [&](Count moved) {
    bytes += moved;
    ++passes;
  };
  if (share.always_clips) add_pass(2 * fp32);
  if (share.zeroes_gradients) add_pass(gradient);
  if (gradient < fp32) add_pass(gradient + fp32);
  if (weight < fp32) add_pass(fp32 + weight);
  emit_optimizer_passes(block, "optimizer step", share, bytes, passes);
}

}  // namespace tutti
