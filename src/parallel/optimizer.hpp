#pragma once

#include <optional>

#include "workload/builder.hpp"

namespace tutti {

/// What an optimizer keeps and moves for one parameter, counted in values.
struct UpdateRule {
  Count moments = 0;
  Count fused_values = 0;    ///< Read or written by one kernel that does it all.
  Count unfused_values = 0;  ///< By a kernel for each arithmetic step.
  Count unfused_passes = 0;

  bool operator==(const UpdateRule&) const = default;
};

/// Fused, it reads the gradient and reads and writes the weight and two moments. Unfused, it is PyTorch's decay, lerp,
/// mul, addcmul, sqrt, div, add and addcdiv.
inline constexpr UpdateRule adam{.moments = 2, .fused_values = 7, .unfused_values = 20, .unfused_passes = 8};

/// One kernel, a kernel for each arithmetic step, or those steps tensor by tensor in Python.
enum class OptimizerForm : std::uint8_t { fused, foreach, loop };

/// The parameters that one rank updates at once.
struct OptimizerShare {
  Count elems = 0;
  Count tensors = 1;
  Count largest_elems = 0;  ///< Of one tensor.
};

struct Optimizer {
  UpdateRule rule = adam;
  OptimizerForm form = OptimizerForm::fused;
  DType weight_dtype = DType::bf16;
  DType gradient_dtype = DType::fp32;
  DType state_dtype = DType::fp32;          ///< What the update computes in, and the moments are kept in.
  bool master_weights = true;               ///< A copy of that type.
  std::optional<Count> packed_state_bytes;  ///< For each parameter, if the state is stored narrower than that.
  bool always_clips = true;      ///< Otherwise only when the norm is over the limit, which in a steady step it is not.
  bool zeroes_gradients = true;  ///< Otherwise they are freed.
  Count dispatches = 1;          ///< The host's, for each operation of the loop.

  bool operator==(const Optimizer&) const = default;

  /// For each parameter.
  Count state_bytes() const {
    return packed_state_bytes.value_or((rule.moments + (master_weights ? 1 : 0)) * bytes_of(state_dtype));
  }

  /// The pass over the gradients that finds their norm.
  void write_norm(BlockBuilder& block, const OptimizerShare& share) const;
  /// Clipping, the update, the copy to the weights and zeroing the gradients.
  void write_update(BlockBuilder& block, const OptimizerShare& share) const;
};

}  // namespace tutti
