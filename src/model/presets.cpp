#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "model/model.hpp"
#include "model/shape_words.hpp"

namespace tutti {
namespace {

/// A model as the shape options that make it. Those of the shape win over those of the family.
struct ModelPreset {
  std::string_view name;
  std::string_view family;
  std::string_view shape;
};

constexpr std::string_view llama3_family = "kv_heads=8 vocab=128256";
constexpr std::string_view qwen2_family = "qkv_bias=1 vocab=152064";
constexpr std::string_view qwen3_family = "qk_norm=1 head_dim=128 kv_heads=8 vocab=151936";
constexpr std::string_view qwen3_moe_family =
    "qk_norm=1 head_dim=128 kv_heads=4 vocab=151936 experts=128 top_k=8 module_layout=experts_first";
constexpr std::string_view gemma2_family =
    "tied_embeddings=1 sandwich_norms=1 vocab=256000 sliding_window=4096 full_attention_period=2";
constexpr std::string_view gemma3_family =
    "tied_embeddings=1 sandwich_norms=1 qk_norm=1 vocab=262208 sliding_window=1024 full_attention_period=6";
constexpr std::string_view gpt_family =
    "gated_mlp=0 tied_embeddings=1 norm=layer qkv_bias=1 bias=1 module_layout=gpt2 vocab=50257 positions=1024";
constexpr std::string_view deepseek_family =
    "head_dim=128 rope_dim=64 v_head_dim=128 kv_lora_rank=512 module_layout=experts_first";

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
    {"mistral-7b", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 sliding_window=4096"},
    {"mixtral-8x7b", "", "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 experts=8 top_k=2"},
    {"mixtral-8x22b", "", "layers=56 hidden=6144 ffn=16384 heads=48 kv_heads=8 experts=8 top_k=2"},
    {"qwen2.5-7b", qwen2_family, "layers=28 hidden=3584 ffn=18944 heads=28 kv_heads=4"},
    {"qwen2.5-32b", qwen2_family, "layers=64 hidden=5120 ffn=27648 heads=40 kv_heads=8"},
    {"qwen2.5-72b", qwen2_family, "layers=80 hidden=8192 ffn=29568 heads=64 kv_heads=8"},
    {"qwen3-8b", qwen3_family, "layers=36 hidden=4096 ffn=12288 heads=32"},
    {"qwen3-32b", qwen3_family, "layers=64 hidden=5120 ffn=25600 heads=64"},
    {"qwen3-30b-a3b", qwen3_moe_family, "layers=48 hidden=2048 ffn=6144 heads=32 expert_ffn=768"},
    {"qwen3-235b-a22b", qwen3_moe_family, "layers=94 hidden=4096 ffn=12288 heads=64 expert_ffn=1536"},
    {"gemma-2-9b", gemma2_family, "layers=42 hidden=3584 ffn=14336 heads=16 kv_heads=8 head_dim=256"},
    {"gemma-2-27b", gemma2_family, "layers=46 hidden=4608 ffn=36864 heads=32 kv_heads=16 head_dim=128"},
    {"gemma-3-12b", gemma3_family, "layers=48 hidden=3840 ffn=15360 heads=16 kv_heads=8 head_dim=256"},
    {"gemma-3-27b", gemma3_family, "layers=62 hidden=5376 ffn=21504 heads=32 kv_heads=16 head_dim=128"},
    {"gpt2", gpt_family, "layers=12 hidden=768 heads=12"},
    {"gpt2-xl", gpt_family, "layers=48 hidden=1600 heads=25"},
    {"gpt3-175b", gpt_family, "layers=96 hidden=12288 heads=96 positions=2048"},
    {"deepseek-v2-lite", deepseek_family,
     "layers=27 hidden=2048 ffn=10944 heads=16 vocab=102400 experts=64 top_k=6 expert_ffn=1408 shared_expert_ffn=2816 "
     "dense_layers=1"},
    {"deepseek-v3", deepseek_family,
     "layers=61 hidden=7168 ffn=18432 heads=128 vocab=129280 q_lora_rank=1536 experts=256 top_k=8 expert_ffn=2048 "
     "shared_expert_ffn=2048 dense_layers=3 router_bias=1"},
});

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
    Options options;
    set_shape_words(options, preset.family);
    set_shape_words(options, preset.shape);
    Model model = make_model(options);
    model.name = preset.name;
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
