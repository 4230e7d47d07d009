#include "modules/nanotron.hpp"

#include "modules/tree_builder.hpp"

namespace tutti {
namespace {

Kernels nanotron_kernels(const Model& model, const NanotronOptions& options) {
  return {.norm = model.norm,
          .norm_kernel = options.fused_norms ? op::NormKernel::fused : op::NormKernel::two_pass,
          .activation = ActivationKernel::eager_halves,
          .attention = options.flash_attention ? op::AttentionKernel::flash : op::AttentionKernel::fused_softmax};
}

class NanotronBuilder final : public TreeBuilder {
 public:
  NanotronBuilder(const Model& model, const NanotronOptions& options)
      : TreeBuilder(model, nanotron_kernels(model, options), options.vocab), options_(options) {}

 private:
  Module embeddings() const override { return embedding_tables("token_embedding", "position_embedding"); }
  std::string_view final_norm_name() const override { return "final_layer_norm"; }

  void add_column_parallel(Module& parent, Module projection) const {
    auto& linear = std::get<op::Linear>(*projection.op);
    if (options_.separate_collectives) {
      parent.add(function(op::Redistribute{op::Redistribute::Kind::column_input, linear.in, linear.labels}));
      linear.input = op::Linear::Input::gathered;
    }
    parent.add(std::move(projection));
  }

  void add_head(std::vector<LayerModule>& layers) const override {
    const op::Extent logits{op::Domain::heads, vocab_};
    add_column_parallel(layers.emplace_back(LayerModule{.input = hidden_states()}).root, head("lm_head"));
    layers.push_back({.input = logits});  // The loss counts this cast.
    // The maximum is subtracted into a copy.
    const op::Loss loss{vocab_, op::Loss::Kernel::sharded, op::Loss::Reduction::three_all_reduces,
                        options_.keeps_last_logits ? 2 : 1};
    layers.emplace_back(LayerModule{.input = logits, .fp32_input = true}).root.add(function(loss));
  }

  void add_body(Module& layer, const ResidualBlock& block) const override {
    if (const auto* attention = std::get_if<AttentionBlock>(&block.body)) {
      add_attention(layer.add({.name = "attn"}), *attention);
    } else {
      add_mlp(layer.add({.name = "mlp"}), std::get<MlpBlock>(block.body));
    }
  }

  void add_attention(Module& module, const AttentionBlock& block) const {
    const op::Heads heads{block.heads, block.kv_heads, block.head_dim, block.head_dim};
    const Count width = (block.heads + 2 * block.kv_heads) * block.head_dim;
    add_column_parallel(module, linear("qkv_proj", qkv_projection(model_.hidden, width, block.qkv_bias)));
    if (block.qk_norm) {
      for (const auto& [name, count] : {std::pair("q_norm", block.heads), {"k_norm", block.kv_heads}}) {
        // nanotron sums the gradients of whole parameters under sequence parallelism only.
        for (Parameter& parameter : module.add(head_norm(name, kernels_, count, block.head_dim)).parameters) {
          parameter.partial = Parameter::Partial::sequence_parallel;
        }
      }
    }
    module.add(function(op::ArrangeHeads{heads, op::ArrangeHeads::From::sequence_first}));
    if (block.rotary_dim > 0) module.add(rotary(kernels_, block.heads, block.kv_heads, block.rotary_dim));
    module.add(function(attention_core(kernels_, heads, {block.sliding_window})));
    module.add(linear("o_proj", output_projection(block.heads * block.head_dim, model_.hidden, block.bias)));
  }

  void add_mlp(Module& module, const MlpBlock& block) const {
    add_column_parallel(module, linear("gate_up_proj", up_projection(TUTTI_LABELS("mlp up", "mlp input"), model_.hidden,
                                                                     block.ffn * (block.gated ? 2 : 1), block.bias)));
    module.add(activation(kernels_.activation, {op::Domain::heads, block.ffn}, block.gated));
    module.add(linear("down_proj",
                      down_projection(TUTTI_LABELS("mlp down", "mlp output"), block.ffn, model_.hidden, block.bias)));
  }

  NanotronOptions options_;
};

}  // namespace

std::string_view beyond_nanotron(const Model& model) {
  if (model.residual_streams > 1) return "hyper-connections";
  for (const Layer& layer : model.decoder.types) {
    for (const ResidualBlock& block : layer) {
      const auto* attention = std::get_if<AttentionBlock>(&block.body);
      if (attention == nullptr && !std::holds_alternative<MlpBlock>(block.body)) return kind_of(block.body);
      if (attention == nullptr) continue;
      const std::pair<bool, std::string_view> features[] = {{attention->attention_chunk > 0, "attention_chunk"},
                                                            {attention->qk_norm_across_heads, "qk_norm_across_heads"},
                                                            {attention->qk_l2_norm, "qk_l2_norm"},
                                                            {attention->value_norm, "value_norm"},
                                                            {attention->keys_as_values, "keys_as_values"},
                                                            {attention->shared_kv, "shared_kv"},
                                                            {attention->output_gate, "output_gate"},
                                                            {attention->sinks, "sinks"}};
      for (const auto& [present, name] : features) {
        if (present) return name;
      }
    }
  }
  return {};
}

ModuleTree nanotron_modules(const Model& model, const NanotronOptions& options) {
  return NanotronBuilder(model, options).build("nanotron");
}

}  // namespace tutti
