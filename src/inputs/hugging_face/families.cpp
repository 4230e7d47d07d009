#include "inputs/hugging_face/families.hpp"

#include <algorithm>

// Keys and defaults are those of Transformers 5.17. A key that a family's code ignores is ignored here too.

namespace tutti::hugging_face {
namespace {

using Words = std::string_view;

constexpr Words base_keys =
    "layers<num_hidden_layers hidden<hidden_size ffn<intermediate_size heads<num_attention_heads "
    "kv_heads<num_key_value_heads head_dim<head_dim vocab<vocab_size tied_embeddings<tie_word_embeddings mlp_bias=0";
constexpr Words attention_bias = "qkv_bias<attention_bias bias<attention_bias";
constexpr Words llama_biases = "qkv_bias<attention_bias bias<attention_bias mlp_bias<mlp_bias";
constexpr Words use_bias = "qkv_bias<use_bias bias<use_bias mlp_bias<use_bias";
constexpr Words partial_rotary =
    "rotary_factor<partial_rotary_factor,rope_parameters.partial_rotary_factor,rope_scaling.partial_rotary_factor";
constexpr Words listed_windows = "sliding_window=4096<sliding_window kinds<layer_types";
constexpr Words window_switch =
    "window_switch=1 use_sliding_window<use_sliding_window sliding_window=4096<sliding_window";
constexpr Words routed = "experts<num_local_experts,num_experts,n_routed_experts top_k<num_experts_per_tok";
constexpr Words sparse_step =
    "expert_ffn<moe_intermediate_size expert_period<decoder_sparse_step mlp_only_layers<mlp_only_layers";
constexpr Words deepseek_moe =
    "expert_ffn<moe_intermediate_size n_shared_experts=1<n_shared_experts dense_layers<first_k_dense_replace "
    "router_bias=1 router_groups<n_group top_groups<topk_group";
constexpr Words latents =
    "kv_heads< head_dim=128<qk_nope_head_dim rope_dim=64<qk_rope_head_dim v_head_dim=128<v_head_dim "
    "kv_lora_rank=512<kv_lora_rank q_lora_rank=1536<q_lora_rank qkv_bias<attention_bias bias<attention_bias";
constexpr Words indexer = "index_top_k=2048<index_topk index_heads=64<index_n_heads index_head_dim=128<index_head_dim";
constexpr Words delta_net =
    "kinds<layer_types linear_period=4<full_attention_interval key_heads=16<linear_num_key_heads "
    "value_heads=32<linear_num_value_heads key_head_dim<linear_key_head_dim value_head_dim<linear_value_head_dim "
    "conv_kernel<linear_conv_kernel_dim heads=16 head_dim=256 qk_norm=1 output_gate=1 rotary_factor=0.25 "
    "qkv_bias<attention_bias bias<attention_bias";
constexpr Words gated_shared_expert =
    "expert_ffn=512<moe_intermediate_size shared_expert_ffn=512<shared_expert_intermediate_size shared_expert_gate=1";
constexpr Words bamba_mixer =
    "mamba_heads=128<mamba_n_heads mamba_head_dim=auto<mamba_d_head state_size=256<mamba_d_state "
    "groups=1<mamba_n_groups conv_kernel<mamba_d_conv expand=2<mamba_expand chunk_size=256<mamba_chunk_size "
    "conv_bias<mamba_conv_bias projection_bias<mamba_proj_bias";
constexpr Words olmo2_norms = "post_norm=1 sandwich_norms=1 qk_norm_across_heads=1 module_layout=olmo2";

constexpr Words llama_sizes = "layers=32 hidden=4096 ffn=11008 heads=32 vocab=32000";
constexpr Words mistral_sizes = "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 vocab=32000";
constexpr Words qwen2_sizes =
    "layers=32 hidden=4096 ffn=22016 heads=32 kv_heads=32 vocab=151936 kinds<layer_types "
    "full_attention_layers=28<max_window_layers";
constexpr Words qwen2_vl_sizes =
    "layers=80 hidden=8192 ffn=29568 heads=64 kv_heads=8 vocab=152064 full_attention_layers=80 qkv_bias=1";
constexpr Words qwen2_moe_sizes =
    "layers=24 hidden=2048 ffn=5632 heads=16 kv_heads=16 vocab=151936 experts=60 top_k=4 expert_ffn=1408";
constexpr Words gemma2_sizes =
    "layers=26 hidden=2304 ffn=9216 heads=8 kv_heads=4 head_dim=256 tied_embeddings=1 sandwich_norms=1 "
    "full_attention_period<sliding_window_pattern";
constexpr Words deepseek_v3_sizes =
    "layers=61 hidden=7168 ffn=18432 heads=128 vocab=129280 experts=256 top_k=8 expert_ffn=2048 dense_layers=3 "
    "moe_layer_freq<moe_layer_freq";
constexpr Words glm_sizes =
    "layers=40 hidden=4096 ffn=13696 heads=32 kv_heads=2 head_dim=128 vocab=151552 qkv_bias=1<attention_bias "
    "rotary_factor=0.5 module_layout=glm";
constexpr Words glm4_moe_sizes =
    "layers=46 hidden=4096 ffn=10944 heads=96 kv_heads=8 vocab=151552 experts=128 top_k=8 expert_ffn=1408 "
    "dense_layers=1 qkv_bias<attention_bias rotary_factor=0.5 module_layout=glm4_moe";
// Its LayerNorm has no bias, and so the parameters of an RMSNorm.
constexpr Words cohere_sizes =
    "layers=40 hidden=8192 ffn=22528 heads=64 vocab=256000 tied_embeddings=1 parallel=1 module_layout=cohere";
constexpr Words granite_moe_sizes = "experts=8 top_k=2 module_layout=granite_moe";
constexpr Words hunyuan_sizes = "vocab=290943 qk_norm=1 module_layout=hunyuan !use_cla !use_mla";
/// For code that comes with the model, and has no fixed version.
constexpr Words no_default_sizes = "layers=? hidden=? ffn=? heads=? vocab=? head_dim<";

constexpr std::array family_table = std::to_array<Family>({
    {"llama", {llama_sizes, llama_biases}},
    {"llama4",
     {routed, attention_bias,
      "layers=48 hidden=5120 ffn=16384<intermediate_size_mlp heads=40 kv_heads=8 head_dim=128 vocab=202048 experts=16 "
      "top_k=1 expert_ffn=8192<intermediate_size shared_expert_ffn=8192<intermediate_size moe_layers<moe_layers "
      "expert_period<interleave_moe_layer_step kinds<layer_types attention_chunk=8192<attention_chunk_size "
      "qk_l2_norm=1<use_qk_norm no_rope_layers<no_rope_layers no_rope_period=4<no_rope_layer_interval "
      "module_layout=llama4"},
     llama4_layers},
    // Transformers takes a Mistral with layer_types for a Ministral.
    {"mistral", {mistral_sizes, listed_windows}},
    {"ministral", {mistral_sizes, listed_windows}},
    {"ministral3", {mistral_sizes, "layers=34 head_dim=128 vocab=131072 sliding_window<sliding_window"}},
    {"mixtral", {mistral_sizes, routed, "experts=8 top_k=2 sliding_window<sliding_window"}},

    {"qwen2", {qwen2_sizes, window_switch, "qkv_bias=1"}},
    {"qwen2_vl", {qwen2_sizes, window_switch, qwen2_vl_sizes}},
    {"qwen2_5_vl", {qwen2_sizes, window_switch, qwen2_vl_sizes}},
    {"qwen2_moe",
     {gated_shared_expert, qwen2_moe_sizes, window_switch, routed, sparse_step,
      "qkv_bias=1<qkv_bias shared_expert_ffn=5632 kinds<layer_types full_attention_period=2 "
      "windows_end=28<max_window_layers"}},
    {"qwen3", {qwen2_sizes, window_switch, attention_bias, "qk_norm=1 head_dim=128"}},
    {"qwen3_vl", {qwen2_sizes, attention_bias, "qk_norm=1 head_dim=128"}},
    {"qwen3_moe",
     {window_switch, routed, sparse_step, attention_bias,
      "layers=24 hidden=2048 ffn=6144 heads=32 kv_heads=4 vocab=151936 experts=128 top_k=8 expert_ffn=768 qk_norm=1 "
      "module_layout=experts_first"}},
    {"qwen3_vl_moe", {qwen2_moe_sizes, routed, sparse_step, attention_bias, "qk_norm=1 module_layout=experts_first"}},
    {"qwen3_next",
     {delta_net, partial_rotary, routed, sparse_step, gated_shared_expert,
      "layers=48 hidden=2048 ffn=5632 kv_heads=2 vocab=151936 experts=512 top_k=10 module_layout=qwen3_next"},
     qwen3_next_layers},
    {"qwen3_5",
     {delta_net, partial_rotary,
      "layers=32 hidden=4096 ffn=12288 kv_heads=4 vocab=248320 module_layout=qwen3_5 state_dtype<mamba_ssm_dtype"},
     qwen3_next_layers},
    {"qwen3_5_moe",
     {delta_net, partial_rotary, routed, gated_shared_expert,
      "layers=40 hidden=2048 kv_heads=2 vocab=248320 experts=256 top_k=8 module_layout=qwen3_5 "
      "state_dtype<mamba_ssm_dtype"},
     qwen3_next_layers},

    {"gemma",
     {attention_bias,
      "layers=28 hidden=3072 ffn=24576 heads=16 kv_heads=16 head_dim=256 vocab=256000 tied_embeddings=1 "
      "module_layout=gemma"}},
    {"gemma2", {gemma2_sizes, listed_windows, attention_bias, "vocab=256000 full_attention_period=2"}},
    {"gemma3", {gemma2_sizes, listed_windows, attention_bias, "vocab=262208 full_attention_period=6 qk_norm=1"}},
    {"gemma4",
     {gemma2_sizes, listed_windows, attention_bias,
      "layers=30 vocab=262144 sliding_window=512 full_attention_period=6< qk_norm=1 value_norm=1 "
      "global_head_dim=512<global_head_dim global_kv_heads<num_global_key_value_heads "
      "global_keys_as_values<attention_k_eq_v per_layer_config<per_layer_config "
      "global_rotary_factor=0.25<rope_parameters.full_attention.partial_rotary_factor branch_norms<enable_moe_block "
      "experts<num_experts top_k<top_k_experts expert_ffn<expert_intermediate_size,moe_intermediate_size "
      "shared_expert_ffn=9216<intermediate_size input_width=256<hidden_size_per_layer_input "
      "input_vocab=262144<vocab_size_per_layer_input kv_shared_layers<num_kv_shared_layers "
      "double_wide_mlp<use_double_wide_mlp module_layout=gemma4"},
     gemma4_layers},

    {"gpt2",
     {"layers=12<n_layer,num_hidden_layers hidden=768<n_embd,hidden_size heads=12<n_head,num_attention_heads "
      "ffn<n_inner kv_heads< head_dim< vocab=50257 positions=1024<n_positions,max_position_embeddings "
      "tied_embeddings=1 gated_mlp=0 norm=layer qkv_bias=1 bias=1 mlp_bias=1 !add_cross_attention module_layout=gpt2"}},
    {"gpt_neox",
     {attention_bias,
      "layers=44 hidden=6144 ffn=24576 heads=64 kv_heads< head_dim< vocab=50432 gated_mlp=0 norm=layer qkv_bias=1 "
      "bias=1 mlp_bias=1 rotary_factor=0.25<rotary_pct,rope_parameters.partial_rotary_factor module_layout=gpt_neox"}},
    {"gpt_oss",
     {listed_windows, routed, attention_bias,
      "layers=36 hidden=2880 ffn=2880 heads=64 kv_heads=8 head_dim=64 vocab=201088 experts=128 top_k=4 "
      "sliding_window=128 full_attention_period=2 qkv_bias=1 bias=1 mlp_bias=1 sinks=1 router_logit_bias=1 "
      "module_layout=gpt_oss"}},
    {"phi",
     {partial_rotary,
      "layers=24 hidden=2048 ffn=8192 heads=32 vocab=51200 gated_mlp=0 norm=layer qkv_bias=1 bias=1 mlp_bias=1 "
      "head_bias=1 parallel=1 rotary_factor=0.5 !qk_layernorm module_layout=llama"}},
    {"phi3",
     {partial_rotary,
      "layers=32 hidden=3072 ffn=8192 heads=32 vocab=32064 sliding_window<sliding_window module_layout=phi3"}},
    {"phimoe",
     {mistral_sizes, routed, attention_bias,
      "ffn=6400 vocab=32064 experts=16 top_k=2 norm=layer sliding_window<sliding_window head_bias<lm_head_bias "
      "module_layout=olmoe"}},

    {"deepseek_v2",
     {llama_sizes, latents, routed, deepseek_moe,
      "vocab=102400 experts=64 expert_ffn=1407 n_shared_experts=2 router_bias=0 moe_layer_freq<moe_layer_freq "
      "!mlp_bias"},
     deepseek_layers},
    {"deepseek_v3",
     {latents, routed, deepseek_moe, deepseek_v3_sizes, "router_groups=8 top_groups=4"},
     deepseek_layers},
    {"kimi_k2", {latents, routed, deepseek_moe, deepseek_v3_sizes, "router_groups=8 top_groups=4"}, deepseek_layers},
    {"deepseek_v32",
     {latents, routed, deepseek_moe, deepseek_v3_sizes, indexer,
      "router_groups=8 top_groups=4 mlp_kinds<mlp_layer_types"},
     deepseek_layers},
    {"deepseek_v4",
     {routed, indexer, partial_rotary,
      "layers=43 hidden=4096 heads=64 kv_heads< head_dim=512 vocab=129280 rotary_dim<qk_rope_head_dim "
      "q_lora_rank=1024<q_lora_rank o_groups=8<o_groups o_lora_rank=1024<o_lora_rank sliding_window=128<sliding_window "
      "index_top_k=512 kinds<layer_types compress_ratios<compress_ratios "
      "csa_ratio=4<compress_rates.compressed_sparse_attention,compress_rate_csa "
      "hca_ratio=128<compress_rates.heavily_compressed_attention,compress_rate_hca experts=256 top_k=6 "
      "expert_ffn=2048<moe_intermediate_size,intermediate_size router_bias=1 router_kinds<mlp_layer_types "
      "shared_expert_ffn=2048<moe_intermediate_size,intermediate_size hash_layers=3<num_hash_layers "
      "residual_streams=4<hc_mult !mlp_bias module_layout=deepseek_v4"},
     deepseek_v4_layers},
    {"minicpm3",
     {latents,
      "layers=62 hidden=2560 ffn=6400 heads=40 vocab=73448 tied_embeddings=1 head_dim=64 rope_dim=32 v_head_dim= "
      "kv_lora_rank=256 q_lora_rank=768 mlp_bias<mlp_bias"},
     deepseek_layers},

    {"glm", {glm_sizes, partial_rotary}},
    {"glm4", {glm_sizes, partial_rotary, "sandwich_norms=1"}},
    {"glm4v", {glm_sizes, partial_rotary, "sandwich_norms=1 head_dim=< qkv_bias< rotary_factor=1"}},
    {"glm4_moe", {routed, deepseek_moe, glm4_moe_sizes, partial_rotary, "qk_norm<use_qk_norm"}},
    {"glm4v_moe", {routed, deepseek_moe, glm4_moe_sizes, partial_rotary, "vocab=151424 qkv_bias=1"}},
    {"glm4_moe_lite",
     {latents, routed, deepseek_moe,
      "layers=47 hidden=2048 ffn=10240 heads=20 head_dim=192 rope_dim<qk_rope_head_dim,head_dim v_head_dim=256 "
      "q_lora_rank=768 vocab=154880 experts=64 top_k=4 expert_ffn=1536 dense_layers=1< mlp_kinds<mlp_layer_types"},
     deepseek_layers},
    {"glm_moe_dsa",
     {latents, routed, deepseek_moe, deepseek_v3_sizes, indexer,
      "layers=78 hidden=6144 ffn=12288 heads=64 head_dim=192 v_head_dim=256 q_lora_rank=2048 vocab=154880 "
      "mlp_kinds<mlp_layer_types index_heads=32 indexer_types<indexer_types index_pattern<index_topk_pattern "
      "index_period<index_topk_freq index_offset=2<index_skip_topk_offset"},
     deepseek_layers},

    {"nemotron",
     {llama_biases, partial_rotary,
      "layers=32 hidden=6144 ffn=24576 heads=48 vocab=256000 gated_mlp=0 norm=layer rotary_factor=0.5 "
      "module_layout=llama"}},
    {"nemotron_h",
     {routed,
      "layers< hidden=4096 ffn=21504 heads=32 kv_heads=8 head_dim=128<attention_head_dim,head_dim vocab=131072 "
      "gated_mlp=0 mlp_bias<mlp_bias kinds<layers_block_type,layer_types pattern<hybrid_override_pattern "
      "mamba_heads=128<mamba_num_heads mamba_head_dim<mamba_head_dim state_size<ssm_state_size "
      "groups<n_groups,mamba_n_groups conv_kernel<conv_kernel,mamba_d_conv chunk_size<chunk_size,mamba_chunk_size "
      "conv_bias<use_conv_bias,mamba_conv_bias projection_bias<use_bias experts=8 top_k=2 router_bias=1 "
      "expert_ffn=7688<moe_intermediate_size shared_expert_ffn=7688<moe_shared_expert_intermediate_size "
      "latent_size<moe_latent_size mtp_depth<num_nextn_predict_layers mtp_kinds<mtp_layers_block_type "
      "mtp_letters<mtp_hybrid_override_pattern tied_embeddings< module_layout=nemotron_h "
      "state_dtype=float32<mamba_ssm_cache_dtype"},
     nemotron_h_layers},
    {"mamba2",
     {"layers=64 hidden=4096 vocab=32768 heads< mamba_heads=128<num_heads mamba_head_dim=64<head_dim expand=2<expand "
      "state_size<state_size groups<n_groups conv_kernel<conv_kernel chunk_size=256<chunk_size conv_bias<use_conv_bias "
      "projection_bias<use_bias module_layout=nemotron_h"},
     mamba2_layers},
    {"bamba",
     {mistral_sizes, llama_biases, bamba_mixer,
      "vocab=128000 attention_layers<attn_layer_indices position_embedding=rope rotary_factor=0.5 "
      "module_layout=bamba"},
     bamba_layers},

    {"granite", {llama_sizes, llama_biases}},
    {"granitemoe", {llama_sizes, attention_bias, routed, granite_moe_sizes}},
    {"granitemoeshared",
     {llama_sizes, attention_bias, routed, granite_moe_sizes, "shared_expert_ffn<shared_intermediate_size"}},
    {"granitemoehybrid",
     {llama_sizes, attention_bias, routed, granite_moe_sizes, bamba_mixer,
      "ffn=1024<shared_intermediate_size shared_expert_ffn=1024<shared_intermediate_size "
      "expert_ffn=11008<intermediate_size kinds<layer_types,layers_block_type "
      "position_embedding<position_embedding_type module_layout=granite_hybrid"},
     bamba_layers},

    {"olmo2", {llama_sizes, attention_bias, olmo2_norms, "vocab=50304"}},
    {"olmo3", {llama_sizes, attention_bias, olmo2_norms, listed_windows, "vocab=50304 full_attention_period=4"}},
    {"olmoe",
     {attention_bias, routed,
      "layers=16 hidden=2048 ffn=2048 heads=16 vocab=50304 experts=64 top_k=8 qk_norm_across_heads=1 "
      "module_layout=olmoe"}},
    {"flex_olmo", {llama_sizes, attention_bias, olmo2_norms, routed, "vocab=100352 experts=7 top_k=5"}},

    {"arcee", {llama_sizes, llama_biases, "hidden=2560 ffn=18432 gated_mlp=0 module_layout=llama"}},
    {"cohere", {cohere_sizes, attention_bias, "qk_norm_across_heads<use_qk_norm"}},
    {"cohere2",
     {cohere_sizes, attention_bias, listed_windows, "full_attention_period=4<sliding_window_pattern"},
     cohere2_layers},
    {"dots1",
     {routed, deepseek_moe, attention_bias, listed_windows,
      "layers=62 hidden=4608 ffn=10944 heads=32 kv_heads=32 vocab=152064 experts=? expert_ffn=1408 n_shared_experts=? "
      "qk_norm=1 full_attention_layers=62<max_window_layers module_layout=deepseek"}},
    {"ernie4_5",
     {use_bias, "layers=18 hidden=1024 ffn=3072 heads=16 kv_heads=2 head_dim=128 vocab=103424 tied_embeddings=1"}},
    {"exaone4",
     {llama_sizes, listed_windows,
      "ffn=16384 kv_heads=32 vocab=102400 post_norm=1 sandwich_norms=1 qk_norm=1 rotary_without_window=1 "
      "full_attention_period=4<sliding_window_pattern module_layout=hunyuan"},
     cohere2_layers},
    {"hunyuan_v1_dense", {llama_sizes, attention_bias, hunyuan_sizes}},
    {"hunyuan_v1_moe",
     {llama_sizes, attention_bias, hunyuan_sizes, routed,
      "experts=1 top_k=1<moe_topk,num_experts_per_tok shared_expert_ffn=11008<intermediate_size"}},
    {"minimax_m2",
     {routed, partial_rotary,
      "layers=62 hidden=3072 ffn=1536 heads=48 kv_heads=8 head_dim=128 vocab=200064 experts=256 top_k=8 router_bias=1 "
      "qk_norm_across_heads=1 rotary_dim<rotary_dim module_layout=olmoe"}},
    {"seed_oss",
     {"layers=64 hidden=4096 ffn=27648 heads=80 kv_heads=8 head_dim=128 vocab=155136 qkv_bias=1<attention_bias "
      "bias<attention_out_bias mlp_bias<mlp_bias"}},
    {"smollm3",
     {llama_biases, window_switch,
      "layers=36 hidden=2048 ffn=11008 heads=16 kv_heads=4 vocab=128256 tied_embeddings=1 sliding_window= "
      "kinds<layer_types no_rope_layers<no_rope_layers no_rope_period=4<no_rope_layer_interval"},
     smollm3_layers},
    {"stablelm",
     {partial_rotary,
      "layers=32 hidden=2560 ffn=6912 heads=32 kv_heads=32 head_dim< vocab=50304 norm=layer qkv_bias<use_qkv_bias "
      "rotary_factor=0.25 parallel<use_parallel_residual !qk_layernorm"}},
    {"starcoder2",
     {use_bias,
      "layers=30 hidden=3072 ffn=12288 heads=24 kv_heads=2 vocab=49152 tied_embeddings=1 gated_mlp=0 norm=layer "
      "qkv_bias=1 bias=1 mlp_bias=1 sliding_window<sliding_window module_layout=llama"}},

    // The Baichuan without max_position_embeddings has ALiBi.
    {"baichuan", {no_default_sizes, "kv_heads< rotary_positions=?<max_position_embeddings module_layout=internlm2"}},
    {"exaone", {no_default_sizes, "layers<num_layers,num_hidden_layers head_dim<head_dim tied_embeddings=?"}},
    {"minicpm", {no_default_sizes, attention_bias, "tied_embeddings=? !num_experts !sparse_config !mixer_types"}},
    {"internlm2", {no_default_sizes, "qkv_bias=1<bias bias=1<bias module_layout=internlm2"}},
    {"internlm3", {no_default_sizes, "head_dim<head_dim qkv_bias<qkv_bias bias<bias mlp_bias<bias"}},
    {"mimo", {qwen2_sizes, window_switch, "qkv_bias=1"}},
});

constexpr std::array missing_blocks = std::to_array<std::array<std::string_view, 2>>({
    {"apertus", "an activation with parameters"},
    {"deci", "layers sized one by one in block_configs"},
    {"ernie4_5_moe", "a frozen parameter in the router"},
    {"gemma3n", "alternating updates"},
    {"mllama", "cross-attention"},
    {"nemotron-nas", "layers sized one by one in block_configs"},
    {"olmo", "norms without weights"},
});

}  // namespace

std::span<const Family> families() { return family_table; }

Config read_config(const Value& json, const Family& family, std::string prefix) {
  std::vector<std::string_view> words{base_keys};
  words.insert(words.end(), family.words.begin(), family.words.end());
  if (family.layers != gemma4_layers) words.emplace_back("!per_layer_config");
  return {json, words, std::move(prefix)};
}

std::string_view missing_block(std::string_view type) {
  const auto* found = std::ranges::find(missing_blocks, type, [](const auto& entry) { return entry[0]; });
  return found != missing_blocks.end() ? (*found)[1] : "";
}

}  // namespace tutti::hugging_face
