#include "modules/layer_inputs.hpp"

#include <algorithm>

namespace tutti {
namespace {

/// All layers' vectors side by side, and the longest table.
LayerInputBlock all_layer_inputs(const Model& model) {
  LayerInputBlock all;
  for (Count layer = 0; layer < model.layers(); ++layer) {
    for (const ResidualBlock& block : model.decoder[layer]) {
      const auto* input = std::get_if<LayerInputBlock>(&block.body);
      if (input != nullptr) all = {all.width + input->width, std::max(all.rows, input->rows)};
    }
  }
  return all;
}

}  // namespace

// A vector is the sum of the token's row in a table, and the normalised projection of its word embedding.
void add_layer_input_table(Module& embeddings, const Model& model, const Kernels& kernels) {
  const auto* first = model.find<LayerInputBlock>();
  if (first == nullptr) return;
  const LayerInputBlock all = all_layer_inputs(model);
  const op::Extent vectors{op::Domain::sequence, all.width / first->width, first->width};
  embeddings.add(embedding("embed_tokens_per_layer", {all.rows, all.width})).parameters.front().tie =
      Parameter::Tie::none;
  embeddings.add(linear("per_layer_model_projection",
                        {.labels = TUTTI_LABELS("layer inputs", ""), .in = model.hidden, .out = all.width}));
  embeddings.add(norm("per_layer_projection_norm", kernels, {.extent = vectors}));
  // Without a compiler, both terms and their sum are each scaled apart.
  const op::Traffic scalings = (kernels.compiled ? 0 : 3) * op::unary;
  embeddings.add(function(op::Elementwise{"layer inputs", vectors, op::binary + scalings, scalings}));
}

void add_layer_input(Module& layer, const LayerInputBlock& block, const Model& model, const Kernels& kernels) {
  constexpr op::Labels labels = TUTTI_LABELS("layer input", "");
  if (!kernels.compiled) {
    // The gradient of a layer's slice is padded with zeros, and added to that of all.
    const op::Extent all{op::Domain::sequence, all_layer_inputs(model).width};
    layer.add(
        function(op::Elementwise{.label = "layer inputs", .extent = all, .backward = op::kernel(0, 1) + op::binary}));
  }
  layer.add(linear("per_layer_input_gate", {.labels = labels, .in = model.hidden, .out = block.width}));
  layer.add(activation(kernels.fused ? ActivationKernel::fused : ActivationKernel::eager,
                       {op::Domain::sequence, block.width}, true));
  layer.add(linear("per_layer_projection", {.labels = labels, .in = block.width, .out = model.hidden}));
}

}  // namespace tutti
