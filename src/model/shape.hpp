#pragma once

#include "model/layer_types.hpp"

namespace tutti {

/// The shape options, each as a field of its name, with Llama's defaults. They give the blocks their default sizes and,
/// without `layer_types`, are a shorthand for layers of attention and an MLP or experts.
struct Shape {
  Count layers = 0;
  Count hidden = 0;
  Count ffn = 0;
  Count heads = 0;
  Count kv_heads = 0;
  Count head_dim = 0;
  Count vocab = 0;
  Count positions = 0;
  Count residual_streams = 1;
  Count mtp_layers = 0;
  bool gated_mlp = true;
  bool tied_embeddings = false;
  bool head_bias = false;
  bool capped_logits = false;
  bool qkv_bias = false;
  bool bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool sandwich_norms = false;
  Norm norm = Norm::rms;
  std::optional<ModuleLayout> module_layout;

  Count sliding_window = 0;
  Count full_attention_period = 0;
  Count full_attention_layers = 0;

  Count experts = 0;
  Count top_k = 0;
  Count router_groups = 1;
  Count top_groups = 1;
  Count expert_ffn = 0;
  Count shared_expert_ffn = 0;
  bool shared_expert_gate = false;
  bool router_bias = false;
  Count dense_layers = 0;
  Count expert_period = 1;
  Count expert_shift = 0;

  Count q_lora_rank = 0;
  Count kv_lora_rank = 0;
  Count rope_dim = 0;
  Count v_head_dim = 0;

  std::string layer_types;
  std::string layer_pattern;
  std::string mtp_pattern;

  Options constants;  ///< See constants.hpp.

  bool has_experts(Count layer) const;
  bool has_window(Count layer) const;
  /// The one given, or else that of the best-known model of this shape.
  ModuleLayout layout() const;
};

inline constexpr Count max_layers = Count{1} << 16;
inline constexpr Count max_experts = Count{1} << 16;
inline constexpr Count max_width = Count{1} << 28;

/// Applies `options` to the shape that `base` describes, and derives the sizes that both leave out.
Shape read_shape(const Options& options, const Options& base);

/// The options that differ from their defaults.
Options options_of(const Shape& shape);

}  // namespace tutti
