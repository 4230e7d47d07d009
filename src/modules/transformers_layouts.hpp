#pragma once

#include "modules/leaves.hpp"

namespace tutti {

/// Where one family's code in Transformers differs from Llama's.
struct TransformersLayout {
  /// The orders of registration: see Module::registered.
  std::string_view layer_order =
      "self_attn linear_attn mlp feed_forward input_layernorm post_attention_layernorm pre_feedforward_layernorm "
      "post_feedforward_layernorm router experts post_feedforward_layernorm_1 post_feedforward_layernorm_2 "
      "pre_feedforward_layernorm_2";
  std::string_view attention_order = "q_proj k_proj v_proj o_proj";
  std::string_view experts_order = "gate router experts";
  std::string_view mlp = "mlp";
  std::string_view router = "gate";
  std::string_view shared_expert = "shared_experts";
  bool one_mixer = false;  ///< A layer's one block is "mixer", and its norm "norm".

  bool fused_qkv = false;      ///< Queries, keys and values are one matrix.
  bool fused_gate_up = false;  ///< Likewise in an MLP.
  bool conv1d = false;         ///< GPT-2's names and dropout. Matrices are stored as (in, out), and are not nn.Linear.
  bool split_linear_attention = false;  ///< Linear attention has four input projections, and not two.
  bool late_qk_norms = false;           ///< They run after all three projections.
  bool rotary_for_each_type = false;    ///< Windowed and full layers have their own tables.
  bool has_rotary_module = true;
  bool scaled_embedding = false;
  bool scaled_layers = false;
  bool residual_dropout = false;  ///< Modules that do nothing at a rate of 0.

  // What runs without a compiler.
  op::NormKernel norm = op::NormKernel::eager;
  bool fused_rotary = false;
  std::optional<ActivationKernel> activation;
  bool in_place_loss = false;  ///< flash-attn's cross-entropy, in training code that comes with the model.

  bool opaque_experts = true;       ///< DeepSpeed's list of leaf modules has the block.
  bool shared_expert_first = true;  ///< It runs before the router.
  bool dense_experts = false;       ///< Every expert runs on every token, and the router's zeros undo that.
};

TransformersLayout transformers_layout(ModuleLayout layout);

}  // namespace tutti
