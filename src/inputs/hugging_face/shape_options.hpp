#pragma once

#include "inputs/hugging_face/layers.hpp"

namespace tutti::hugging_face {

/// The options for a model of these layers: the shorthand where it can say them, and otherwise a list of layer types.
/// Some may be of no use to any block.
Options shape_options(const Config& config, const LayerList& list);

}  // namespace tutti::hugging_face
