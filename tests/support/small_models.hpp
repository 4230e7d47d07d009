#pragma once

#include "support/jobs.hpp"

// Small models of four layers, which between them have every kind of block.

namespace tutti {

struct SmallModel {
  std::string_view shape;
  std::string_view layer_types = {};
  std::string_view layer_pattern = {};

  Options options() const {
    Options all = options_from("layers=4 hidden=96 heads=8 vocab=1024");
    const Options own = options_from(shape);
    for (const Options::Entry& entry : own.entries()) all.set(entry.name, entry.value);
    if (!layer_types.empty()) all.set("layer_types", std::string(layer_types));
    if (!layer_pattern.empty()) all.set("layer_pattern", std::string(layer_pattern));
    return all;
  }
  Model model() const { return make_model(options()); }
};

inline constexpr SmallModel small_llama{"ffn=176 kv_heads=4"};
inline constexpr SmallModel small_gpt{
    "gated_mlp=0 norm=layer bias=1 qkv_bias=1 positions=4096 module_layout=gpt2 tied_embeddings=1"};
inline constexpr SmallModel small_moe{"ffn=56 experts=8 top_k=2"};
inline constexpr SmallModel small_gemma{
    "kv_heads=4 sandwich_norms=1 qk_norm=1 sliding_window=16 full_attention_period=2 tied_embeddings=1"};
inline constexpr SmallModel small_deepseek{
    "ffn=56 experts=8 top_k=2 shared_expert_ffn=48 dense_layers=1 kv_lora_rank=32 q_lora_rank=48 rope_dim=4 "
    "v_head_dim=16 router_bias=1"};
inline constexpr SmallModel small_delta_net{
    "ffn=56 kv_heads=4 experts=8 top_k=2 shared_expert_ffn=48 shared_expert_gate=1 module_layout=qwen3_next",
    "linear: linear_attention key_heads=8 value_heads=16 key_head_dim=16 value_head_dim=16 + experts; "
    "full: attention output_gate=1 qk_norm=1 + experts",
    "linear*3 full"};
inline constexpr SmallModel small_mamba{
    "ffn=56 kv_heads=4 gated_mlp=0 experts=8 top_k=2 shared_expert_ffn=48 module_layout=nemotron_h",
    "m: mamba mamba_heads=16 mamba_head_dim=12 state_size=16 chunk_size=16; a: attention rotary_dim=0; e: experts "
    "latent_size=32",
    "m a m e"};
inline constexpr SmallModel small_sinks{
    "ffn=56 kv_heads=4 experts=8 top_k=2 module_layout=gpt_oss",
    "chunked: attention sinks=1 attention_chunk=16 + experts; full: attention sinks=1 + mlp", "chunked full"};
inline constexpr SmallModel small_sparse{"ffn=56 kv_lora_rank=32 q_lora_rank=48 rope_dim=4 v_head_dim=16",
                                         "sparse: latent_attention index_top_k=16 index_heads=4 index_head_dim=8 + mlp",
                                         "sparse"};
inline constexpr SmallModel small_compressed{
    "ffn=56 experts=8 top_k=2 residual_streams=2 module_layout=deepseek_v4",
    "c: compressed_attention rotary_dim=4 q_lora_rank=48 o_groups=4 o_lora_rank=16 sliding_window=8 compress_ratio=4 "
    "index_top_k=4 index_heads=4 index_head_dim=8 + experts",
    "c"};

inline constexpr SmallModel small_layer_inputs{
    "ffn=56 kv_heads=4 qk_norm=1 head_bias=1 module_layout=gemma4",
    "own: attention + mlp + layer_input input_width=8 input_norm=false; "
    "shared: attention shared_kv=1 + mlp + layer_input input_width=8 input_norm=false",
    "own shared"};

inline constexpr SmallModel small_models[] = {small_llama,    small_gpt,        small_moe,         small_gemma,
                                              small_deepseek, small_delta_net,  small_mamba,       small_sinks,
                                              small_sparse,   small_compressed, small_layer_inputs};

}  // namespace tutti
