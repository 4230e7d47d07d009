#pragma once

#include "modules/module.hpp"

// Leaves with the parameters that their operators own. An empty name makes a function of the parent.

namespace tutti {

// NOLINTNEXTLINE(bugprone-macro-parentheses): only the preprocessor joins literals.
#define TUTTI_LABELS(gemm, tensor) op::Labels{gemm, gemm " backward", tensor, tensor " gradient"}

enum class ActivationKernel : std::uint8_t {
  fused,
  eager,          ///< SiLU, whose output is saved too, and a product.
  eager_halves,   ///< The same on the halves of one tensor, whose gradients must be joined again.
  eager_clamped,  ///< gpt-oss's, with both halves clamped and SiLU spelled out.
  eager_tanh,     ///< GPT-2's GELU, spelled out.
};

/// What a code base runs for the work that every block has.
struct Kernels {
  Norm norm = Norm::rms;
  op::NormKernel norm_kernel = op::NormKernel::fused;
  ActivationKernel activation = ActivationKernel::fused;
  bool fused_rotary = true;
  op::AttentionKernel attention = op::AttentionKernel::flash;
  op::ContextExchange context_exchange = op::ContextExchange::ring;
  bool merges_in_fp32 = false;
  bool dropout = false;
  bool fused = true;      ///< Gates, routing and the like are a kernel each.
  bool compiled = false;  ///< Sums fold into the norms beside them.
};

inline Module function(op::Operator op, std::vector<Parameter> parameters = {}) {
  return {.op = op, .parameters = std::move(parameters)};
}

Module linear(std::string_view name, const op::Linear& op);
Module embedding(std::string_view name, const op::Embedding& op);

/// `weighted` is false for a norm without parameters.
Module norm(std::string_view name, const Kernels& kernels, op::Normalize op, bool weighted = true);
/// Over whole rows of `width` elements.
Module row_norm(std::string_view name, const Kernels& kernels, Count width, bool weighted = true);
/// Of `heads` heads: of each, or with `across` of all as one.
Module head_norm(std::string_view name, const Kernels& kernels, Count heads, Count dim, bool weighted = true,
                 bool across = false);

/// Between an MLP's two GEMMs. `extent` is that of its output.
Module activation(ActivationKernel kernel, op::Extent extent, bool gated);
/// Scales a tensor by the sigmoid of another.
Module sigmoid_gate(const Kernels& kernels, op::Extent extent);
Module rotary(const Kernels& kernels, Count heads, Count kv_heads, Count dim);
op::Attention attention_core(const Kernels& kernels, op::Heads heads, op::Mask mask);

/// A vector with an element for each head, divided with the heads.
Parameter per_head(std::string_view name, Count heads);

// An MLP's two ends. With `experts`, there is a matrix for each.
op::Linear up_projection(op::Labels labels, Count in, Count out, bool bias, Count experts = 0);
op::Linear down_projection(op::Labels labels, Count in, Count out, bool bias, Count experts = 0);
op::Linear qkv_projection(Count in, Count out, bool bias);
op::Linear output_projection(Count in, Count out, bool bias);

/// Adds a shared expert's output to the routed experts', and its input's gradient to theirs.
Module shared_expert_sum(Count hidden);
/// The same after a learned gate, of one logit for each token.
Module shared_expert_gate(std::string_view name, Count hidden);

}  // namespace tutti
