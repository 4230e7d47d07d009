#pragma once

#include "inputs/hugging_face/config.hpp"

// How each family's code derives its layers from its config.

namespace tutti::hugging_face {

/// A block, with a word for it from which its layer's type is named.
struct NamedBlock {
  std::string_view name;
  BlockSpec spec;
};

struct LayerList {
  std::vector<std::vector<NamedBlock>> decoder;
  std::vector<std::vector<NamedBlock>> mtp;  ///< One depth; empty if it is as the last layer.
};

/// The shorthand's rules for which layers have the window and which experts.
Shape layer_rules(const Config& config);

// Each also derives the settings that follow from others, and throws InputError.
LayerList llama_layers(Config& config);
/// Full layers have no rotary positions if there is a window.
LayerList cohere2_layers(Config& config);
LayerList smollm3_layers(Config& config);
LayerList llama4_layers(Config& config);
LayerList gemma4_layers(Config& config);
LayerList deepseek_layers(Config& config);
LayerList deepseek_v4_layers(Config& config);
LayerList qwen3_next_layers(Config& config);
LayerList bamba_layers(Config& config);
LayerList mamba2_layers(Config& config);
LayerList nemotron_h_layers(Config& config);

}  // namespace tutti::hugging_face
