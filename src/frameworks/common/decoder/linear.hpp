#pragma once

#include "frameworks/common/decoder/section_writer.hpp"

namespace tutti::decoder {

struct LinearLabels {
  std::string_view product;
  std::string_view backward;
  std::string_view traffic;
  std::string_view gradient_traffic;
};

/// One rank's share of a linear module.
struct Linear {
  enum class Split : std::uint8_t {
    none,
    column,  ///< Tensor parallelism divides its outputs, and each rank needs the whole input.
    row,     ///< Tensor parallelism divides its inputs, and the ranks' outputs are summed.
  };

  LinearLabels labels;
  Split split = Split::none;
  Count rows = 0;  ///< Tokens of one matrix.
  Count in = 0;
  Count out = 0;
  bool bias = false;
  bool shares_input = false;    ///< An earlier linear gathers and saves the same input, and reduces its gradient.
  bool input_is_saved = false;  ///< Another module saves this rank's input as it is.
  bool quantizable = true;
  bool may_peak = false;  ///< Its backward can come while the layer's activations are all there, so its scratch counts.
  Count matrices = 1;     ///< Experts.
};

/// With its tensor-parallel traffic, casts and saved input.
void linear_forward(SectionWriter& out, const Linear& linear);
void linear_backward(SectionWriter& out, const Linear& linear);

/// A piece that is one linear.
void write_linear(SectionWriter& out, Part part, const Linear& linear);
/// A piece that is the linear which ends a residual branch, and the sum.
void write_branch_end(SectionWriter& out, Part part, const Linear& linear);

/// Adds weight gradients to their buffer, if they have one.
void accumulate_gradient(SectionWriter& out, Count elems, Count tensors = 1);

}  // namespace tutti::decoder
