#pragma once

#include <string_view>
#include <variant>

#include "tutti/base/dtype.hpp"

// The kinds of block that a layer is made of. `kind` and `fields` name them in job files: `visit(key, member)` is
// called for each switch, and `visit(key, member, least)` for each count. A key that is also a shape option takes that
// option's value by default.

namespace tutti {

/// Multi-head attention, or GQA with fewer key/value heads.
struct AttentionBlock {
  Count heads = 0;
  Count kv_heads = 0;
  Count head_dim = 0;
  Count rotary_dim = 0;       ///< The part of a head that rotary positions turn; 0 for none.
  Count sliding_window = 0;   ///< The keys that a query sees at most; 0 for all before it.
  Count attention_chunk = 0;  ///< Above 0: a query sees only its own chunk of so many tokens, as in Llama 4.
  bool qkv_bias = false;
  bool bias = false;                  ///< On the output projection.
  bool qk_norm = false;               ///< Each head's queries and keys are normalised.
  bool qk_norm_across_heads = false;  ///< One norm spans all heads, as in OLMo 2.
  bool qk_l2_norm = false;            ///< As qk_norm, without weights.
  bool value_norm = false;            ///< Likewise for the values.
  bool keys_as_values = false;        ///< One projection gives both, as in Gemma 4's global layers.
  bool shared_kv =
      false;  ///< It has no keys or values, but uses those of the last layer with the same window that has.
  bool output_gate = false;  ///< The query projection also gives a gate on the output, as in Qwen3-Next.
  bool sinks = false;        ///< A learned logit for each head joins the softmax, as in gpt-oss.

  bool operator==(const AttentionBlock&) const = default;

  static constexpr std::string_view kind = "attention";
  static void fields(auto& self, auto&& visit) {
    visit("heads", self.heads, 1);
    visit("kv_heads", self.kv_heads, 1);
    visit("head_dim", self.head_dim, 1);
    visit("rotary_dim", self.rotary_dim, 0);
    visit("sliding_window", self.sliding_window, 0);
    visit("attention_chunk", self.attention_chunk, 0);
    visit("qkv_bias", self.qkv_bias);
    visit("bias", self.bias);
    visit("qk_norm", self.qk_norm);
    visit("qk_norm_across_heads", self.qk_norm_across_heads);
    visit("qk_l2_norm", self.qk_l2_norm);
    visit("value_norm", self.value_norm);
    visit("keys_as_values", self.keys_as_values);
    visit("shared_kv", self.shared_kv);
    visit("output_gate", self.output_gate);
    visit("sinks", self.sinks);
  }
};

/// The lightning indexer of DeepSeek's sparse attention, which picks the keys that each query attends to.
struct Indexer {
  Count top_k = 0;  ///< 0 for attention that is not sparse.
  Count heads = 0;  ///< 0 if the layer reuses an earlier layer's picks.
  Count head_dim = 0;

  bool operator==(const Indexer&) const = default;

  static void fields(auto& self, auto&& visit) {
    visit("index_top_k", self.top_k, 0);
    visit("index_heads", self.heads, 0);
    visit("index_head_dim", self.head_dim, 0);
  }
};

/// Multi-head latent attention (MLA).
struct LatentAttentionBlock {
  Count heads = 0;
  Count head_dim = 0;  ///< The part of a query or key without rotary positions.
  Count rope_dim = 0;
  Count v_head_dim = 0;
  Count q_lora_rank = 0;  ///< 0 if queries have no latent.
  Count kv_lora_rank = 0;
  Count sliding_window = 0;
  bool qkv_bias = false;
  bool bias = false;
  Indexer indexer;

  bool operator==(const LatentAttentionBlock&) const = default;

  static constexpr std::string_view kind = "latent_attention";
  static void fields(auto& self, auto&& visit) {
    visit("heads", self.heads, 1);
    visit("head_dim", self.head_dim, 1);
    visit("rope_dim", self.rope_dim, 0);
    visit("v_head_dim", self.v_head_dim, 1);
    visit("q_lora_rank", self.q_lora_rank, 0);
    visit("kv_lora_rank", self.kv_lora_rank, 1);
    visit("sliding_window", self.sliding_window, 0);
    visit("qkv_bias", self.qkv_bias);
    visit("bias", self.bias);
    Indexer::fields(self.indexer, visit);
  }
};

/// DeepSeek-V4's attention. All heads share one vector as key and value. They see a window of tokens, and earlier
/// tokens pooled into entries: all of those, or the ones that an indexer picks.
struct CompressedAttentionBlock {
  Count heads = 0;
  Count head_dim = 0;
  Count rotary_dim = 0;
  Count q_lora_rank = 0;
  Count o_groups = 1;  ///< Groups of heads, each with an output latent of its own.
  Count o_lora_rank = 0;
  Count sliding_window = 0;
  Count compress_ratio = 0;  ///< Tokens to an entry; 0 for the window alone.
  Indexer indexer;

  bool operator==(const CompressedAttentionBlock&) const = default;

  static constexpr std::string_view kind = "compressed_attention";
  static void fields(auto& self, auto&& visit) {
    visit("heads", self.heads, 1);
    visit("head_dim", self.head_dim, 1);
    visit("rotary_dim", self.rotary_dim, 0);
    visit("q_lora_rank", self.q_lora_rank, 1);
    visit("o_groups", self.o_groups, 1);
    visit("o_lora_rank", self.o_lora_rank, 1);
    visit("sliding_window", self.sliding_window, 1);
    visit("compress_ratio", self.compress_ratio, 0);
    Indexer::fields(self.indexer, visit);
  }
};

/// Gated DeltaNet (Yang et al., 2024), the linear attention of Qwen3-Next and Qwen3.5.
struct LinearAttentionBlock {
  Count key_heads = 0;
  Count value_heads = 0;
  Count key_head_dim = 128;
  Count value_head_dim = 128;
  Count conv_kernel = 4;
  bool fp32_state = false;  ///< Inference keeps each sequence's state so, and not in the type of the activations.

  bool operator==(const LinearAttentionBlock&) const = default;

  static constexpr std::string_view kind = "linear_attention";
  static void fields(auto& self, auto&& visit) {
    visit("key_heads", self.key_heads, 1);
    visit("value_heads", self.value_heads, 1);
    visit("key_head_dim", self.key_head_dim, 1);
    visit("value_head_dim", self.value_head_dim, 1);
    visit("conv_kernel", self.conv_kernel, 1);
    visit("fp32_state", self.fp32_state);
  }
};

/// Mamba-2 (Dao and Gu, 2024).
struct MambaBlock {
  Count heads = 0;
  Count head_dim = 64;
  Count state_size = 128;
  Count groups = 8;
  Count conv_kernel = 4;
  Count chunk_size = 128;
  bool conv_bias = true;
  bool projection_bias = false;
  bool fp32_state = false;  ///< As in linear attention.

  bool operator==(const MambaBlock&) const = default;

  static constexpr std::string_view kind = "mamba";
  static void fields(auto& self, auto&& visit) {
    visit("mamba_heads", self.heads, 1);
    visit("mamba_head_dim", self.head_dim, 1);
    visit("state_size", self.state_size, 1);
    visit("groups", self.groups, 1);
    visit("conv_kernel", self.conv_kernel, 1);
    visit("chunk_size", self.chunk_size, 1);
    visit("conv_bias", self.conv_bias);
    visit("projection_bias", self.projection_bias);
    visit("fp32_state", self.fp32_state);
  }
};

struct MlpBlock {
  Count ffn = 0;  ///< The width of one matrix.
  bool gated = true;
  bool bias = false;

  bool operator==(const MlpBlock&) const = default;

  static constexpr std::string_view kind = "mlp";
  static void fields(auto& self, auto&& visit) {
    visit("ffn", self.ffn, 1);
    visit("gated_mlp", self.gated);
    visit("mlp_bias", self.bias);
  }
};

/// A mixture of experts.
struct ExpertsBlock {
  Count experts = 0;
  Count top_k = 0;
  Count expert_ffn = 0;
  Count shared_expert_ffn = 0;  ///< The width of all shared experts together.
  Count latent_size = 0;        ///< Above 0: tokens are projected to this width on their way to the routed experts.
  Count router_groups = 1;      ///< Of consecutive experts. A token's lie in `top_groups` of them.
  Count top_groups = 1;
  bool gated = true;
  bool bias = false;
  bool shared_expert_gate = false;
  bool router_bias = false;        ///< A balancing term for each expert: a buffer, not a parameter.
  bool router_logit_bias = false;  ///< A trained bias in the router's projection.
  bool hash_routing = false;       ///< A table of the tokens' ids picks the experts, as in DeepSeek-V4's first layers.
  /// Gemma 4's form: the shared and the routed branch each have their norms, and the router a norm and two scales.
  bool branch_norms = false;

  bool operator==(const ExpertsBlock&) const = default;

  static constexpr std::string_view kind = "experts";
  static void fields(auto& self, auto&& visit) {
    visit("experts", self.experts, 1);
    visit("top_k", self.top_k, 1);
    visit("expert_ffn", self.expert_ffn, 1);
    visit("shared_expert_ffn", self.shared_expert_ffn, 0);
    visit("latent_size", self.latent_size, 0);
    visit("router_groups", self.router_groups, 1);
    visit("top_groups", self.top_groups, 1);
    visit("gated_mlp", self.gated);
    visit("mlp_bias", self.bias);
    visit("shared_expert_gate", self.shared_expert_gate);
    visit("router_bias", self.router_bias);
    visit("router_logit_bias", self.router_logit_bias);
    visit("hash_routing", self.hash_routing);
    visit("branch_norms", self.branch_norms);
  }
};

/// Gemma's per-layer embedding: the hidden states gate a vector that the embeddings made for this layer.
struct LayerInputBlock {
  Count width = 0;
  Count rows = 0;  ///< Of the table that holds all layers' vectors.

  bool operator==(const LayerInputBlock&) const = default;

  static constexpr std::string_view kind = "layer_input";
  static void fields(auto& self, auto&& visit) {
    visit("input_width", self.width, 1);
    visit("input_vocab", self.rows, 1);
  }
};

using BlockBody = std::variant<AttentionBlock, LatentAttentionBlock, CompressedAttentionBlock, LinearAttentionBlock,
                               MambaBlock, MlpBlock, ExpertsBlock, LayerInputBlock>;

/// Adds its body's output to the hidden states.
struct ResidualBlock {
  BlockBody body;
  bool input_norm = true;
  bool output_norm = false;

  bool operator==(const ResidualBlock&) const = default;
};

inline bool is_feed_forward(const ResidualBlock& block) {
  return std::holds_alternative<MlpBlock>(block.body) || std::holds_alternative<ExpertsBlock>(block.body) ||
         std::holds_alternative<LayerInputBlock>(block.body);
}

inline std::string_view kind_of(const BlockBody& body) {
  return std::visit([](const auto& block) { return block.kind; }, body);
}

}  // namespace tutti
