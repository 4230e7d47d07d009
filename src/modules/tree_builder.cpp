#include "modules/tree_builder.hpp"

#include "modules/hyper_connections.hpp"
#include "modules/layer_inputs.hpp"

namespace tutti {

TreeBuilder::NormNames TreeBuilder::norm_names(const ResidualBlock& block) const {
  if (std::holds_alternative<LayerInputBlock>(block.body))
    return {"pre_per_layer_input_norm", "post_per_layer_input_norm"};
  if (!is_feed_forward(block)) return {"input_layernorm", "post_attention_layernorm"};
  return {block.output_norm ? "pre_feedforward_layernorm" : "post_attention_layernorm", "post_feedforward_layernorm"};
}

Module TreeBuilder::embedding_tables(std::string_view words, std::string_view positions) const {
  const bool has_positions = model_.positions > 0;
  Module root;
  root.add(embedding(words, {vocab_, model_.hidden, !has_positions}));
  if (has_positions) {
    root.add({.name = positions,
              .op = op::PositionEmbedding{model_.positions, model_.hidden},
              .parameters = {{.name = "weight", .rows = model_.positions, .columns = model_.hidden}}});
    root.add(function(op::Redistribute{
        op::Redistribute::Kind::scatter_sequence, model_.hidden, {.gradient_traffic = "embedding gradient"}}));
  }
  add_layer_input_table(root, model_, kernels_);
  if (kernels_.dropout) root.add(function(op::Dropout{}));
  if (model_.residual_streams > 1) root.add(copy_to_streams(model_));
  return root;
}

Module TreeBuilder::head(std::string_view name, op::Linear::Input input) const {
  Module module = linear(name, {.labels = TUTTI_LABELS("head", "head input"),
                                .parallel = op::Linear::Parallel::column,
                                .in = model_.hidden,
                                .out = vocab_,
                                .bias = model_.head_bias,
                                .input = input,
                                .quantizable = false});
  module.parameters.front().tie = model_.tied_embeddings ? Parameter::Tie::embedding : Parameter::Tie::head;
  return module;
}

void TreeBuilder::add_block(Module& layer, const ResidualBlock& block) const {
  using Join = op::Normalize::Join;
  const bool has_streams = model_.residual_streams > 1;
  const NormNames names = norm_names(block);
  if (has_streams) layer.add(read_streams(is_feed_forward(block) ? "ffn_hc" : "attn_hc", model_, kernels_));
  if (block.input_norm) {
    const Join join = has_streams ? Join::none : kernels_.compiled ? Join::folded : Join::separate;
    layer.add(norm(names.input, kernels_, {.extent = hidden_states(), .of_hidden_states = true, .join = join}));
  } else if (!has_streams) {
    layer.add(function(op::Elementwise{.label = "residual", .extent = hidden_states(), .backward = op::binary}));
  }
  add_body(layer, block);
  if (block.output_norm) layer.add(row_norm(names.output, kernels_, model_.hidden));
  layer.add(has_streams ? write_streams(model_, kernels_)
                        : function(op::ResidualAdd{kernels_.dropout, kernels_.fused, kernels_.compiled}));
}

LayerModule TreeBuilder::decoder_layer(const Layer& blocks) const {
  constexpr std::size_t usual_modules = 8;
  LayerModule layer{.root = {.registered = registration_order()}, .input = residual_streams(), .is_decoder = true};
  layer.root.children.reserve(usual_modules);
  for (const ResidualBlock& block : blocks) add_block(layer.root, block);
  return layer;
}

LayerModule TreeBuilder::final_norm() const {
  LayerModule layer{.root = {.registered = final_norm_name()}, .input = residual_streams()};
  if (model_.residual_streams > 1) layer.root.add(merge_streams("hc_head", model_, kernels_));
  layer.root.add(norm(final_norm_name(), kernels_, {.extent = hidden_states(), .of_hidden_states = true}));
  return layer;
}

// As Megatron Core's MultiTokenPredictionLayer, which follows DeepSeek-V3.
LayerModule TreeBuilder::mtp_input() const {
  using Kind = op::Redistribute::Kind;
  constexpr op::Labels labels = TUTTI_LABELS("mtp projection", "mtp input");
  constexpr op::Labels output = TUTTI_LABELS("", "mtp output");
  LayerModule layer{.input = hidden_states()};
  Module& root = layer.root;
  root.add(embedding("embedding", {vocab_, model_.hidden}));
  root.add(row_norm("enorm", kernels_, model_.hidden));
  root.add(row_norm("hnorm", kernels_, model_.hidden));
  root.add(function(op::Elementwise{"mtp join", {op::Domain::sequence, 2, model_.hidden}, op::unary, op::unary}));
  root.add(linear("eh_proj", up_projection(labels, 2 * model_.hidden, model_.hidden, false)));
  root.add(function(op::Redistribute{Kind::gather_columns, model_.hidden, output}));
  root.add(function(op::Redistribute{Kind::scatter_sequence, model_.hidden, output}));
  if (model_.residual_streams > 1) root.add(copy_to_streams(model_));
  return layer;
}

ModuleTree TreeBuilder::build(std::string_view code_base) {
  ModuleTree tree{.code_base = code_base};
  const auto add = [&](LayerModule layer) {
    tree.types.push_back(std::move(layer));
    return static_cast<std::uint16_t>(tree.types.size() - 1);
  };
  const auto add_stack = [&](const Stack& stack) {
    std::vector<std::uint16_t> layers = stack.layers;
    for (std::uint16_t& type : layers) type += static_cast<std::uint16_t>(tree.types.size());
    for (const Layer& layer : stack.types) add(decoder_layer(layer));
    return layers;
  };
  // The model with its head encloses all, and the model without it ends after the final norm.
  add({.root = embeddings(), .opens = 2});
  tree.decoder = add_stack(model_.decoder);
  tree.output.push_back(add(final_norm()));
  tree.types.back().closes = 1;

  if (model_.mtp.depth > 0) {
    std::vector<std::uint16_t> depth = add_stack(model_.mtp.stack);
    depth.insert(depth.begin(), add(mtp_input()));
    depth.push_back(add(final_norm()));
    for (Count i = 0; i < model_.mtp.depth; ++i) tree.output.insert(tree.output.end(), depth.begin(), depth.end());
  }
  const std::size_t first_of_head = tree.types.size();
  add_head(tree.types);
  tree.types.back().closes = 1;
  for (Count prediction = 0; prediction <= model_.mtp.depth; ++prediction) {
    for (std::size_t type = first_of_head; type < tree.types.size(); ++type) {
      tree.output.push_back(static_cast<std::uint16_t>(type));
    }
  }
  return tree;
}

}  // namespace tutti
