#pragma once

#include "modules/leaves.hpp"

// Per-layer embeddings, as Gemma 4 has them in Transformers.

namespace tutti {

/// Appends what makes all layers' vectors at once to the embeddings, if the model has such blocks.
void add_layer_input_table(Module& embeddings, const Model& model, const Kernels& kernels);

void add_layer_input(Module& layer, const LayerInputBlock& block, const Model& model, const Kernels& kernels);

}  // namespace tutti
