#pragma once

#include <array>
#include <vector>

#include "frameworks/megatron/context.hpp"

namespace tutti::megatron {

/// A chunk keeps its parameters in up to four flat buffers.
enum Buffer : std::uint8_t { dense_buffer, dense_fp8_buffer, expert_buffer, expert_fp8_buffer, buffer_count };

/// Where a parameter is first used, within a section.
struct Use {
  Part part = Part::loss;
  bool after_part = false;  ///< A bias that the next operation adds: its gradient exists before the part's backward.

  auto operator<=>(const Use&) const = default;
};

/// A shared expert's gate is awaited as the expert begins, but applied to its output.
inline constexpr Use shared_gate_use{Part::shared_expert, true};

/// One rank's shard of a parameter.
struct Parameter {
  Count elems = 0;
  Use use;
  Buffer buffer = dense_buffer;
  bool stands_alone = false;  ///< Gets a bucket to itself.
};

/// The parameters of the embeddings, of one layer or of the head, in the order in which Megatron registers them.
struct SectionParameters {
  struct Total {
    Count aligned_elems = 0;
    Use first_use;
  };

  std::vector<Parameter> list;
  std::array<Total, buffer_count> totals;
  bool has_one_alone = false;
  Count summed_over_tp_elems = 0;  ///< Of parameters whose gradients each tensor-parallel rank has only a part of.
  Count fp8_matrix_elems = 0;      ///< Of matrices whose products run in FP8.
  Count fp8_matrices = 0;
};

/// The distributed optimizer starts each parameter at a multiple of 64 elements.
inline Count parameter_alignment(const Context& context) { return context.distributed_optimizer() ? 64 : 1; }

SectionParameters input_parameters(const Context& context);
SectionParameters layer_parameters(const Context& context, Count layer);
SectionParameters output_parameters(const Context& context);

}  // namespace tutti::megatron
