#pragma once

#include <array>

#include "inputs/hugging_face/layers.hpp"

namespace tutti::hugging_face {

/// A kind of language model, as its configuration class and its code read a config.json.
struct Family {
  std::string_view type;                  ///< model_type, less any _text.
  std::array<std::string_view, 6> words;  ///< For Config.
  LayerList (*layers)(Config&) = llama_layers;
};

std::span<const Family> families();

/// With the keys that all families have.
Config read_config(const Value& json, const Family& family, std::string prefix);

/// What of a known model_type tutti cannot describe; empty for any other.
std::string_view missing_block(std::string_view type);

}  // namespace tutti::hugging_face
