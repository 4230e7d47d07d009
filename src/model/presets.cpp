#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "model/constants.hpp"
#include "model/model.hpp"

namespace tutti {
namespace {

/// A model as the shape options that make it. Those of the shape win over those of the family.
struct ModelPreset {
  std::string_view name;
  std::string_view family;
  std::string_view shape;
  std::string_view layer_types;
  std::string_view layer_pattern;
  std::string_view mtp_pattern;
};

constexpr std::string_view llama3_family = "kv_heads=8 vocab=128256";
constexpr std::string_view qwen2_family = "qkv_bias=1 vocab=152064";
constexpr std::string_view small_qwen2_family = "qkv_bias=1 vocab=151936 kv_heads=2 tied_embeddings=1";
constexpr std::string_view qwen3_family = "qk_norm=1 head_dim=128 kv_heads=8 vocab=151936";
constexpr std::string_view qwen3_moe_family =
    "qk_norm=1 head_dim=128 kv_heads=4 vocab=151936 experts=128 top_k=8 module_layout=experts_first";
constexpr std::string_view gemma2_family =
    "tied_embeddings=1 sandwich_norms=1 vocab=256000 sliding_window=4096 full_attention_period=2 capped_logits=1";
constexpr std::string_view gemma3_family =
    "tied_embeddings=1 sandwich_norms=1 qk_norm=1 vocab=262208 sliding_window=1024 full_attention_period=6";
constexpr std::string_view gpt_family =
    "gated_mlp=0 tied_embeddings=1 norm=layer qkv_bias=1 bias=1 module_layout=gpt2 vocab=50257 positions=1024";
constexpr std::string_view deepseek_family = "head_dim=128 rope_dim=64 v_head_dim=128 kv_lora_rank=512";
constexpr std::string_view deepseek_v3_family =
    "layers=61 hidden=7168 ffn=18432 heads=128 head_dim=128 rope_dim=64 v_head_dim=128 kv_lora_rank=512 "
    "q_lora_rank=1536 vocab=129280 experts=256 top_k=8 expert_ffn=2048 shared_expert_ffn=2048 router_bias=1";
constexpr std::string_view gpt_oss_family =
    "hidden=2880 ffn=2880 heads=64 kv_heads=8 head_dim=64 vocab=201088 top_k=4 sliding_window=128 qkv_bias=1 bias=1 "
    "module_layout=gpt_oss";
constexpr std::string_view gpt_oss_layers =
    "sliding: attention sinks=true + experts router_logit_bias=true; "
    "full: attention sinks=true sliding_window=0 + experts router_logit_bias=true";
constexpr std::string_view llama4_family =
    "layers=48 hidden=5120 heads=40 kv_heads=8 vocab=202048 top_k=1 expert_ffn=8192 shared_expert_ffn=8192 "
    "module_layout=llama4";
constexpr std::string_view qwen3_5_moe_family =
    "kv_heads=2 head_dim=256 vocab=248320 qk_norm=1 shared_expert_gate=1 module_layout=qwen3_5";
constexpr std::string_view gemma4_family =
    "head_dim=256 vocab=262144 sliding_window=1024 tied_embeddings=1 qk_norm=1 sandwich_norms=1 module_layout=gemma4 "
    "capped_logits=1";
constexpr std::string_view nemotron_h_family = "head_dim=128 vocab=131072 gated_mlp=0 module_layout=nemotron_h";

// Sizes are those of each model's published config.json, and for GPT-3 of table 2.1 in Brown et al., 2020.
constexpr std::array model_presets = std::to_array<ModelPreset>({
    {"llama-2-7b", "", "layers=32 hidden=4096 ffn=11008 heads=32"},
    {"llama-2-13b", "", "layers=40 hidden=5120 ffn=13824 heads=40"},
    {"llama-2-70b", "", "layers=80 hidden=8192 ffn=28672 heads=64 kv_heads=8"},
    {"llama-3-8b", llama3_family, "layers=32 hidden=4096 ffn=14336 heads=32"},
    {"llama-3-70b", llama3_family, "layers=80 hidden=8192 ffn=28672 heads=64"},
    {"llama-3.1-8b", llama3_family, "layers=32 hidden=4096 ffn=14336 heads=32"},
    {"llama-3.1-70b", llama3_family, "layers=80 hidden=8192 ffn=28672 heads=64"},
    {"llama-3.1-405b", llama3_family, "layers=126 hidden=16384 ffn=53248 heads=128"},
    {"llama-3.2-1b", llama3_family, "layers=16 hidden=2048 ffn=8192 heads=32 tied_embeddings=1"},
    {"llama-3.2-3b", llama3_family, "layers=28 hidden=3072 ffn=8192 heads=24 tied_embeddings=1"},
    {"tinyllama-1.1b", "", "layers=22 hidden=2048 ffn=5632 heads=32 kv_heads=4"},
    {"mistral-7b", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 sliding_window=4096"},
    {"mistral-7b-v0.2", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8"},
    {"mistral-7b-v0.3", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 vocab=32768"},
    {"mixtral-8x7b", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 experts=8 top_k=2"},
    {"mixtral-8x22b", "", "layers=56 hidden=6144 ffn=16384 heads=48 kv_heads=8 experts=8 top_k=2"},
    {"qwen2.5-0.5b", small_qwen2_family, "layers=24 hidden=896 ffn=4864 heads=14"},
    {"qwen2.5-1.5b", small_qwen2_family, "layers=28 hidden=1536 ffn=8960 heads=12"},
    {"qwen2.5-3b", small_qwen2_family, "layers=36 hidden=2048 ffn=11008 heads=16"},
    {"qwen2.5-7b", qwen2_family, "layers=28 hidden=3584 ffn=18944 heads=28 kv_heads=4"},
    {"qwen2.5-14b", qwen2_family, "layers=48 hidden=5120 ffn=13824 heads=40 kv_heads=8"},
    {"qwen2.5-32b", qwen2_family, "layers=64 hidden=5120 ffn=27648 heads=40 kv_heads=8"},
    {"qwen2.5-72b", qwen2_family, "layers=80 hidden=8192 ffn=29568 heads=64 kv_heads=8"},
    {"qwen3-0.6b", qwen3_family, "layers=28 hidden=1024 ffn=3072 heads=16 tied_embeddings=1"},
    {"qwen3-1.7b", qwen3_family, "layers=28 hidden=2048 ffn=6144 heads=16 tied_embeddings=1"},
    {"qwen3-4b", qwen3_family, "layers=36 hidden=2560 ffn=9728 heads=32 tied_embeddings=1"},
    {"qwen3-8b", qwen3_family, "layers=36 hidden=4096 ffn=12288 heads=32"},
    {"qwen3-14b", qwen3_family, "layers=40 hidden=5120 ffn=17408 heads=40"},
    {"qwen3-32b", qwen3_family, "layers=64 hidden=5120 ffn=25600 heads=64"},
    {"qwen3-30b-a3b", qwen3_moe_family, "layers=48 hidden=2048 ffn=6144 heads=32 expert_ffn=768"},
    {"qwen3-235b-a22b", qwen3_moe_family, "layers=94 hidden=4096 ffn=12288 heads=64 expert_ffn=1536"},
    {"gemma-2-2b", gemma2_family, "layers=26 hidden=2304 ffn=9216 heads=8 kv_heads=4 head_dim=256"},
    {"gemma-2-9b", gemma2_family, "layers=42 hidden=3584 ffn=14336 heads=16 kv_heads=8 head_dim=256"},
    {"gemma-2-27b", gemma2_family, "layers=46 hidden=4608 ffn=36864 heads=32 kv_heads=16 head_dim=128"},
    {"gemma-3-1b", gemma3_family,
     "layers=26 hidden=1152 ffn=6912 heads=4 kv_heads=1 head_dim=256 vocab=262144 sliding_window=512"},
    {"gemma-3-4b", gemma3_family, "layers=34 hidden=2560 ffn=10240 heads=8 kv_heads=4 head_dim=256"},
    {"gemma-3-12b", gemma3_family, "layers=48 hidden=3840 ffn=15360 heads=16 kv_heads=8 head_dim=256"},
    {"gemma-3-27b", gemma3_family, "layers=62 hidden=5376 ffn=21504 heads=32 kv_heads=16 head_dim=128"},
    {"gpt2", gpt_family, "layers=12 hidden=768 heads=12"},
    {"gpt2-xl", gpt_family, "layers=48 hidden=1600 heads=25"},
    {"gpt3-175b", gpt_family, "layers=96 hidden=12288 heads=96 positions=2048"},
    {"deepseek-v2-lite", deepseek_family,
     "layers=27 hidden=2048 ffn=10944 heads=16 vocab=102400 experts=64 top_k=6 expert_ffn=1408 shared_expert_ffn=2816 "
     "dense_layers=1"},
    {"deepseek-v3", deepseek_v3_family, "dense_layers=3 router_groups=8 top_groups=4"},
    {"kimi-k2", deepseek_v3_family, "heads=64 vocab=163840 experts=384 dense_layers=1"},
    {"deepseek-v3.2", deepseek_v3_family, "router_groups=8 top_groups=4",
     "dense: latent_attention index_top_k=2048 index_heads=64 index_head_dim=128 + mlp; "
     "moe: latent_attention index_top_k=2048 index_heads=64 index_head_dim=128 + experts",
     "dense*3 moe*58"},
    {"deepseek-v4-flash", "",
     "hidden=4096 heads=64 head_dim=512 vocab=129280 experts=256 top_k=6 expert_ffn=2048 shared_expert_ffn=2048 "
     "sliding_window=128 q_lora_rank=1024 residual_streams=4 router_bias=1 module_layout=deepseek_v4",
     "sliding_hash: compressed_attention rotary_dim=64 o_groups=8 o_lora_rank=1024 + experts router_bias=false "
     "hash_routing=true; "
     "csa_hash: compressed_attention rotary_dim=64 o_groups=8 o_lora_rank=1024 index_top_k=512 index_heads=64 "
     "index_head_dim=128 compress_ratio=4 + experts router_bias=false hash_routing=true; "
     "hca_moe: compressed_attention rotary_dim=64 o_groups=8 o_lora_rank=1024 compress_ratio=128 + experts; "
     "csa_moe: compressed_attention rotary_dim=64 o_groups=8 o_lora_rank=1024 index_top_k=512 index_heads=64 "
     "index_head_dim=128 compress_ratio=4 + experts; "
     "sliding_moe: compressed_attention rotary_dim=64 o_groups=8 o_lora_rank=1024 + experts",
     "sliding_hash*2 csa_hash (hca_moe csa_moe)*20", "sliding_moe"},
    {"glm-4.5-air", "",
     "hidden=4096 ffn=10944 heads=96 kv_heads=8 head_dim=128 vocab=151552 experts=128 top_k=8 expert_ffn=1408 "
     "shared_expert_ffn=1408 qkv_bias=1 router_bias=1 module_layout=glm4_moe",
     "dense: attention rotary_dim=64 + mlp; moe: attention rotary_dim=64 + experts", "dense moe*45"},
    {"glm-5", deepseek_v3_family,
     "layers=78 hidden=6144 ffn=12288 heads=64 head_dim=192 v_head_dim=256 q_lora_rank=2048 vocab=154880",
     "dense: latent_attention index_top_k=2048 index_heads=32 index_head_dim=128 + mlp; "
     "moe: latent_attention index_top_k=2048 index_heads=32 index_head_dim=128 + experts",
     "dense*3 moe*75"},
    {"gpt-oss-20b", gpt_oss_family, "layers=24 experts=32", gpt_oss_layers},
    {"gpt-oss-120b", gpt_oss_family, "layers=36 experts=128", gpt_oss_layers},
    {"llama-4-scout", llama4_family, "experts=16",
     "chunked: attention attention_chunk=8192 qk_l2_norm=true + experts; nope: attention rotary_dim=0 + experts",
     "chunked*3 nope"},
    {"llama-4-maverick", llama4_family, "ffn=16384 experts=128",
     "chunked_dense: attention attention_chunk=8192 + mlp; chunked_moe: attention attention_chunk=8192 + experts; "
     "nope_moe: attention rotary_dim=0 + experts",
     "chunked_dense chunked_moe chunked_dense nope_moe"},
    {"qwen3-next-80b-a3b", qwen3_5_moe_family,
     "layers=48 hidden=2048 heads=16 vocab=151936 experts=512 top_k=10 expert_ffn=512 shared_expert_ffn=512 "
     "module_layout=qwen3_next",
     "linear: linear_attention key_heads=16 value_heads=32 + experts; "
     "full: attention output_gate=true rotary_dim=64 + experts",
     "linear*3 full"},
    {"qwen3.5-27b", "",
     "layers=64 hidden=5120 ffn=17408 heads=24 kv_heads=4 head_dim=256 vocab=248320 qk_norm=1 module_layout=qwen3_5",
     "linear: linear_attention key_heads=16 value_heads=48 fp32_state=true + mlp; "
     "full: attention output_gate=true rotary_dim=64 + mlp",
     "linear*3 full"},
    {"qwen3.5-35b-a3b", qwen3_5_moe_family,
     "layers=40 hidden=2048 heads=16 experts=256 top_k=8 expert_ffn=512 shared_expert_ffn=512",
     "linear: linear_attention key_heads=16 value_heads=32 fp32_state=true + experts; "
     "full: attention output_gate=true rotary_dim=64 + experts",
     "linear*3 full"},
    {"qwen3.5-397b-a17b", qwen3_5_moe_family,
     "layers=60 hidden=4096 heads=32 experts=512 top_k=10 expert_ffn=1024 shared_expert_ffn=1024",
     "linear: linear_attention key_heads=16 value_heads=64 fp32_state=true + experts; "
     "full: attention output_gate=true rotary_dim=64 + experts",
     "linear*3 full"},
    {"gemma-4-31b", gemma4_family, "layers=60 hidden=5376 ffn=21504 heads=32 kv_heads=16",
     "sliding: attention value_norm=true + mlp; "
     "full: attention value_norm=true sliding_window=0 head_dim=512 kv_heads=4 keys_as_values=true rotary_dim=128 "
     "+ mlp",
     "sliding*5 full"},
    {"gemma-4-26b-a4b", gemma4_family,
     "layers=30 hidden=2816 heads=16 kv_heads=8 experts=128 top_k=8 expert_ffn=704 shared_expert_ffn=2112",
     "sliding: attention value_norm=true + experts branch_norms=true; "
     "full: attention value_norm=true sliding_window=0 head_dim=512 kv_heads=2 keys_as_values=true rotary_dim=128 "
     "+ experts branch_norms=true",
     "sliding*5 full"},
    {"minimax-m2", "",
     "layers=62 hidden=3072 ffn=1536 heads=48 kv_heads=8 head_dim=128 vocab=200064 experts=256 top_k=8 router_bias=1 "
     "module_layout=olmoe",
     "full: attention rotary_dim=64 qk_norm_across_heads=true + experts"},
    {"nemotron-3-nano", nemotron_h_family,
     "hidden=2688 ffn=1856 heads=32 kv_heads=2 experts=128 top_k=6 shared_expert_ffn=3712 router_bias=1",
     "mamba: mamba mamba_heads=64 fp32_state=true; moe: experts; full: attention rotary_dim=0",
     "(((mamba moe)*2 mamba full moe)*5 (mamba moe)*3 mamba full moe (mamba moe)*4)"},
    {"nemotron-3-super", nemotron_h_family,
     "hidden=4096 ffn=2688 heads=32 kv_heads=2 experts=512 top_k=22 shared_expert_ffn=5376 router_bias=1",
     "mamba: mamba mamba_heads=128 fp32_state=true; moe: experts latent_size=1024; full: attention rotary_dim=0",
     "(((mamba moe)*3 mamba full moe)*3 ((mamba moe)*4 mamba full moe)*4 (mamba moe)*3 mamba full moe (mamba moe)*4)",
     "full moe"},
    {"nemotron-h-56b", nemotron_h_family, "hidden=8192 ffn=32768 heads=64 kv_heads=8",
     "mamba: mamba mamba_heads=256 state_size=256 fp32_state=true; dense: mlp; full: attention rotary_dim=0",
     "(mamba dense)*3 (mamba full dense (mamba dense)*4)*10 mamba dense"},
    {"olmo-2-7b", "", "layers=32 hidden=4096 ffn=11008 heads=32 vocab=100352 sandwich_norms=1 module_layout=olmo2",
     "full: attention qk_norm_across_heads=true input_norm=false + mlp input_norm=false"},
});

/// Those whose makers publish the weights quantised.
constexpr std::pair<std::string_view, std::string_view> quantized_presets[] = {
    {"deepseek-v3", "fp8"},   {"deepseek-v3.2", "fp8"}, {"deepseek-v4-flash", "fp8 with fp4 experts"},
    {"kimi-k2", "fp8"},       {"minimax-m2", "fp8"},    {"gpt-oss-20b", "mxfp4"},
    {"gpt-oss-120b", "mxfp4"}};

/// Llama-3-8B, llama3_8b and llama-3-8b are one name.
std::string preset_key(std::string_view name) {
  std::string key = lower(name);
  std::erase_if(key, [](char letter) { return letter == '-' || letter == '_'; });
  return key;
}

}  // namespace

std::optional<Model> find_model_preset(std::string_view name) {
  const std::string key = preset_key(name);
  for (const ModelPreset& preset : model_presets) {
    if (preset_key(preset.name) != key) continue;
    Options options = constants_of_preset(preset.name);
    for (const std::string_view words : {preset.family, preset.shape}) {
      for (const std::string_view word : split_words(words)) {
        options.set(text_before(word, "="), std::string(text_after(word, "=")));
      }
    }
    for (const auto& [option, text] :
         {std::pair{"layer_types", preset.layer_types}, std::pair{"layer_pattern", preset.layer_pattern},
          std::pair{"mtp_pattern", preset.mtp_pattern}}) {
      if (!text.empty()) options.set(option, std::string(text));
    }
    Model model = make_model(options);
    model.name = preset.name;
    for (const auto& [quantized, method] : quantized_presets) {
      if (quantized == preset.name) model.checkpoint.quantization = method;
    }
    return model;
  }
  return std::nullopt;
}

std::vector<std::string_view> model_preset_names() {
  std::vector<std::string_view> names(model_presets.size());
  std::transform(model_presets.begin(), model_presets.end(), names.begin(),
                 [](const ModelPreset& preset) { return preset.name; });
  return names;
}

}  // namespace tutti
