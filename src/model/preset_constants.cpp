#include "base/text.hpp"
#include "model/constants.hpp"

namespace tutti {
namespace {

struct PresetConstants {
  std::string_view names;  ///< How the presets' names begin. Of several entries, the later wins.
  std::string_view rope_theta;
  std::string_view norm_eps;
  std::string_view rope_scaling;
  std::string_view routing;
  std::string_view activation;
  std::string_view others;
};

// Those of each base model's published config.json.
constexpr PresetConstants preset_constants[] = {
    {"llama-2 tinyllama mistral-7b", "10000", "1e-05"},
    {"llama-3 llama-4", "500000", "1e-05"},
    {"llama-3.1", "", "", "llama3 factor=8"},
    {"llama-3.2", "", "", "llama3 factor=32"},
    {"llama-4", "", "", "", "sigmoid normalize=0", "", "attn_temperature_tuning"},
    {"llama-4-scout", "", "", "llama3 factor=16 high_freq_factor=1"},
    {"mistral-7b-v mixtral glm", "1000000", "1e-05"},
    {"qwen", "1000000", "1e-06"},
    {"qwen2.5-14b qwen2.5-32b qwen2.5-72b", "", "1e-05"},
    {"qwen3-next qwen3.5", "10000000"},
    {"gemma", "1000000", "1e-06", "", "", "gelu_tanh", "scaled embeddings, another rotary base in windows"},
    {"gemma-2", "10000", "", "", "", "", "scaled embeddings, attn_logit_softcapping 50"},
    {"gemma-3-4b gemma-3-12b gemma-3-27b", "", "", "linear factor=8"},
    {"gemma-4", "", "", "proportional"},
    {"gpt2 gpt3", "", "1e-05", "", "", "gelu_tanh"},
    {"gpt-oss", "150000", "1e-05", "yarn factor=32 truncate=0", "", "quick_gelu limit=7 offset=1"},
    {"deepseek", "10000", "1e-06", "yarn factor=40 mscale_all_dim=1", "sigmoid scale=2.5"},
    {"deepseek-v2-lite", "", "", "yarn factor=40 mscale=0.707 mscale_all_dim=0.707", "softmax normalize=0"},
    {"deepseek-v4", "", "", "yarn factor=16 original_max_position_embeddings=65536", "sqrtsoftplus scale=1.5",
     "silu limit=10", "compress_rope_theta 160000"},
    {"kimi-k2", "50000", "1e-06", "yarn beta_fast=1 factor=32 mscale_all_dim=1", "sigmoid scale=2.827"},
    {"glm-5", "", "", "", "sigmoid scale=2.5"},
    {"minimax-m2", "5000000", "1e-06"},
    {"nemotron", "", "1e-05", "", "", "relu2"},
    {"nemotron-3-nano", "", "", "", "sigmoid scale=2.5"},
    {"nemotron-3-super", "", "", "", "sigmoid scale=5"},
    {"olmo-2", "500000", "1e-06"},
};

}  // namespace

Options constants_of_preset(std::string_view name) {
  Options options;
  for (const PresetConstants& entry : preset_constants) {
    for (const std::string_view start : split_words(entry.names)) {
      if (!name.starts_with(start)) continue;
      for (const auto& [option, text] : {std::pair{"rope_theta", entry.rope_theta},
                                         {"norm_eps", entry.norm_eps},
                                         {"rope_scaling", entry.rope_scaling},
                                         {"routing", entry.routing},
                                         {"activation", entry.activation},
                                         {"other_constants", entry.others}}) {
        if (!text.empty()) options.set(option, std::string(text));
      }
    }
  }
  return options;
}

}  // namespace tutti
