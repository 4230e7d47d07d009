#include "parallel/optimizer.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti {
namespace {

/// A multi-tensor kernel takes at most 320 chunks of 65,536 elements, from about 36 tensors (multi_tensor_apply.cuh).
Count launches_of_pass(OptimizerForm form, const OptimizerShare& share) {
  if (form == OptimizerForm::loop) return share.tensors;
  return std::max({Count{1}, ceil_div(share.tensors, 36), ceil_div(share.elems, Count{320} * 65536)});
}

}  // namespace

void Optimizer::write_norm(BlockBuilder& block, const OptimizerShare& share) const {
  if (share.elems == 0) return;
  block.compute("gradient norm",
                OptimizerKernel{share.elems * bytes_of(gradient_dtype), launches_of_pass(form, share)});
}

void Optimizer::write_update(BlockBuilder& block, const OptimizerShare& share) const {
  if (share.elems == 0) return;
  const bool fused = form == OptimizerForm::fused;
  const Count state = bytes_of(state_dtype);
  const Count gradient = bytes_of(gradient_dtype);
  const Count weight = bytes_of(weight_dtype);
  Count bytes = (fused ? rule.fused_values : rule.unfused_values) * state;
  Count passes = fused ? 1 : rule.unfused_passes;
  const auto add_pass = [&](Count moved) {
    bytes += moved;
    ++passes;
  };
  if (always_clips) add_pass(2 * state);
  if (zeroes_gradients) add_pass(gradient);
  if (gradient < state) add_pass(gradient + state);
  if (weight < state) add_pass(state + weight);

  // Unfused, it holds the denominators of all tensors at once, or one tensor's before and after scaling.
  Count scratch = form == OptimizerForm::foreach ? share.elems * state : 0;
  if (form == OptimizerForm::loop) {
    scratch = 2 * share.largest_elems * state;
    block.compute("optimizer loop", HostOperations{share.tensors * rule.unfused_passes * dispatches});
  }
  block.allocate(MemoryKind::buffers, scratch);
  block.compute("optimizer step", OptimizerKernel{share.elems * bytes, passes * launches_of_pass(form, share)});
  block.free(MemoryKind::buffers, scratch);
}

}  // namespace tutti
