#pragma once

#include "model/model.hpp"

// The text in which options list a model's layers.
//   layer_types:    linear: linear_attention key_heads=16 value_heads=32 + mlp; full: attention output_gate=true + mlp
//   layer_pattern:  full (linear*3 full)*11

namespace tutti {

/// A block as it is written: its kind, and the keys that it states.
struct BlockSpec {
  std::string kind;
  Options keys;
  std::string origin;  ///< How messages name it.
};

struct LayerType {
  std::string name;
  std::vector<BlockSpec> blocks;
};

/// `origin` names the option in messages. Throws InputError for malformed text; kinds and keys are not checked here.
std::vector<LayerType> parse_layer_types(std::string_view text, std::string_view origin);
std::string spell_layer_types(std::span<const LayerType> types);

/// For each layer, its position in `types`: of `wanted` layers, or of those that the pattern lists if that is 0. Past
/// its end a pattern starts again, unless it ends in a count: `dense*3 moe*58` goes on with moe. Throws InputError,
/// also where such a pattern fits twice into the layers, since that may mean either.
std::vector<std::uint16_t> parse_layer_pattern(std::string_view text, std::span<const LayerType> types,
                                               std::string_view origin, Count wanted = 0);
/// A short pattern that gives layers of these names, and goes on in a deeper model as most of them do.
std::string spell_layer_pattern(std::span<const std::string> names);

}  // namespace tutti
