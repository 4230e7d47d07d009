#include "modules/transformers.hpp"

#include <algorithm>
#include <set>

#include "base/numbers.hpp"
#include "modules/layer_inputs.hpp"
#include "modules/recurrent_blocks.hpp"
#include "modules/sparse_attention.hpp"
#include "modules/transformers_layouts.hpp"
#include "modules/tree_builder.hpp"

namespace tutti {
namespace {

Kernels transformers_kernels(const Model& model, const TransformersOptions& options, const TransformersLayout& layout) {
  const bool compiled = options.compiled;
  const op::AttentionKernel unfused = compiled ? op::AttentionKernel::fused_softmax : op::AttentionKernel::eager;
  const ActivationKernel eager = layout.fused_gate_up ? ActivationKernel::eager_halves : ActivationKernel::eager;
  return {.norm = model.norm,
          .norm_kernel = compiled ? op::NormKernel::fused : layout.norm,
          .activation = compiled ? ActivationKernel::fused : layout.activation.value_or(eager),
          .fused_rotary = compiled || layout.fused_rotary,
          .attention = options.flash_attention ? op::AttentionKernel::flash : unfused,
          .context_exchange = options.context_exchange,
          .merges_in_fp32 = true,
          .fused = compiled,
          .compiled = compiled};
}

class TransformersBuilder final : public TreeBuilder {
 public:
  TransformersBuilder(const Model& model, const TransformersOptions& options, const TransformersLayout& layout)
      : TreeBuilder(model, transformers_kernels(model, options, layout), round_up(model.vocab, options.tp)),
        options_(options),
        layout_(layout) {}

 private:
  using Input = op::Linear::Input;

  /// The picks become a mask, and the indexer runs under no_grad.
  static constexpr SparseKernels masked{.sparse = false, .trains_indexer = false};

  std::string_view registration_order() const override { return layout_.layer_order; }
  std::string_view final_norm_name() const override { return layout_.conv1d ? "ln_f" : "norm"; }
  std::string_view name_or_mixer(std::string_view name) const { return layout_.one_mixer ? "mixer" : name; }

  NormNames norm_names(const ResidualBlock& block) const override {
    NormNames names = TreeBuilder::norm_names(block);
    if (layout_.one_mixer) names.input = "norm";
    if (layout_.conv1d) names.input = is_feed_forward(block) ? "ln_2" : "ln_1";
    return names;
  }

  Module embeddings() const override {
    Module root = layout_.conv1d ? embedding_tables("wte", "wpe") : embedding_tables("embed_tokens", "embed_positions");
    if (layout_.scaled_embedding) root.buffer_elems = model_.find<LayerInputBlock>() != nullptr ? 2 : 1;
    if (layout_.scaled_layers) root.buffer_elems += model_.layers();
    if (layout_.conv1d) root.add({.name = "drop"});
    if (model_.positions > 0 || !layout_.has_rotary_module) return root;
    // A call of the rotary module for each of its tables, which has a frequency for each pair of dimensions, and a
    // copy.
    for (const Count dim : rotary_tables()) {
      root.add({.name = "rotary_emb", .buffer_elems = 2 * ceil_div(dim, 2), .has_backward = false});
    }
    return root;
  }

  std::vector<Count> rotary_tables() const {
    std::vector<Count> dims;
    std::set<bool> windowed;
    model_.for_each<AttentionBlock>([&](const AttentionBlock& block) {
      // Gemma 2 has one table for both, and no norms of queries and keys.
      const bool has_norms = block.qk_norm || block.qk_norm_across_heads;
      const bool has_own = layout_.rotary_for_each_type && has_norms && block.sliding_window > 0;
      const Count dim = layout_.rotary_for_each_type ? block.head_dim : block.rotary_dim;
      if (block.rotary_dim > 0 && windowed.insert(has_own).second) dims.push_back(dim);
    });
    if (const auto* block = model_.find<LatentAttentionBlock>()) dims.push_back(block->rope_dim);
    if (const auto* block = model_.find<CompressedAttentionBlock>()) dims.insert(dims.end(), 2, block->rotary_dim);
    return dims;
  }

  void add_head(std::vector<LayerModule>& layers) const override {
    using Loss = op::Loss;
    const Loss::Kernel eager = layout_.in_place_loss ? Loss::Kernel::in_place : Loss::Kernel::eager;
    Module& root = layers.emplace_back(LayerModule{.input = hidden_states()}).root;
    root.add(head("lm_head"));
    if (model_.capped_logits) {
      // A division, tanh, whose output is saved, and a product. A compiler folds them into the loss.
      const Count eagerly = options_.compiled ? 0 : 1;
      root.add(function(op::Elementwise{"loss",
                                        {op::Domain::heads, vocab_},
                                        eagerly * (3 * op::unary),
                                        eagerly * (2 * op::unary + op::binary),
                                        eagerly}));
    }
    Loss loss{vocab_, options_.compiled ? Loss::Kernel::compiled : eager,
              options_.loss_parallel ? Loss::Reduction::three_all_reduces : Loss::Reduction::gather_logits};
    if (options_.compiled && options_.upcasts_logits) loss.extra_copies = 3;  // To two fp32 tensors in all.
    root.add(function(loss));
  }

  void add_body(Module& layer, const ResidualBlock& block) const override {
    std::visit([&](const auto& body) { add(layer, body); }, block.body);
    if (layout_.residual_dropout) layer.add({.name = "resid_dropout"});
  }

  Module projection(std::string_view name, const op::Linear& op) const {
    Module module = linear(name, op);
    if (!layout_.conv1d) return module;
    Parameter& weight = module.parameters.front();
    std::swap(weight.rows, weight.columns);
    using enum Parameter::Sharding;
    if (weight.sharding != replicated) weight.sharding = weight.sharding == rows ? columns : rows;
    if (op.bias) module.parameters.back().added_later = true;  // By addmm, whatever replaces nn.Linear's function.
    return module;
  }

  static op::Linear with_input(op::Linear op, Input input) {
    op.input = input;
    return op;
  }

  void add_qkv(Module& module, const AttentionBlock& block) const {
    const Count queries = block.heads * block.head_dim * (block.output_gate ? 2 : 1);
    const Count keys = block.kv_heads * block.head_dim;
    const auto add_norm = [&](std::string_view name, Count heads) {
      if (!block.qk_norm && !block.qk_norm_across_heads && !block.qk_l2_norm) return;
      module.add(head_norm(name, kernels_, heads, block.head_dim, !block.qk_l2_norm, block.qk_norm_across_heads));
    };
    if (block.shared_kv) {
      module.add(linear("q_proj", qkv_projection(model_.hidden, queries, block.qkv_bias)));
      add_norm("q_norm", block.heads);
      return;
    }
    const bool late_norms = layout_.late_qk_norms || layout_.fused_qkv;
    if (layout_.fused_qkv) {
      const Count width = queries + (block.keys_as_values ? 1 : 2) * keys;
      module.add(
          projection(layout_.conv1d ? "c_attn" : "qkv_proj", qkv_projection(model_.hidden, width, block.qkv_bias)));
    } else {
      const op::Linear key = with_input(qkv_projection(model_.hidden, keys, block.qkv_bias), Input::shared);
      module.add(linear("q_proj", qkv_projection(model_.hidden, queries, block.qkv_bias)));
      if (!late_norms) add_norm("q_norm", block.heads);
      module.add(linear("k_proj", key));
      if (!late_norms && !block.value_norm) add_norm("k_norm", block.kv_heads);
      if (!block.keys_as_values) module.add(linear("v_proj", key));
    }
    if (late_norms) add_norm("q_norm", block.heads);
    if (late_norms || block.value_norm) add_norm("k_norm", block.kv_heads);
    if (block.value_norm) module.add(head_norm("v_norm", kernels_, block.kv_heads, block.head_dim, false));
  }

  void add(Module& layer, const AttentionBlock& block) const {
    const op::Heads heads{block.heads, block.kv_heads, block.head_dim, block.head_dim};
    Module& module = layer.add({.name = name_or_mixer(layout_.conv1d ? "attn" : "self_attn"),
                                .registered = layout_.attention_order,
                                .without_tp = block.qk_norm_across_heads ? "a norm across the heads" : ""});
    add_qkv(module, block);
    if (layout_.fused_qkv) module.add(function(op::ArrangeHeads{.heads = heads, .flash = options_.flash_attention}));
    if (block.rotary_dim > 0)
      module.add(rotary(kernels_, block.heads, block.shared_kv ? 0 : block.kv_heads, block.rotary_dim));
    op::Attention core = attention_core(kernels_, heads, {block.sliding_window, block.attention_chunk});
    if (block.sinks && core.kernel == op::AttentionKernel::eager) core.kernel = op::AttentionKernel::eager_sinks;
    core.borrows_keys = block.shared_kv;
    const bool masks = block.attention_chunk > 0 && !options_.torchtitan;
    if (masks && core.kernel == op::AttentionKernel::flash) core.kernel = op::AttentionKernel::flash_masked;
    module.add(function(core));
    if (block.sinks) module.children.back().parameters = {per_head("sinks", block.heads)};
    if (block.output_gate) module.add(sigmoid_gate(kernels_, {op::Domain::heads, block.heads, block.head_dim}));
    const op::Linear output = output_projection(block.heads * block.head_dim, model_.hidden, block.bias);
    module.add(
        projection(layout_.conv1d ? "c_proj" : "o_proj", block.output_gate ? with_input(output, Input::own) : output));
    if (layout_.conv1d) module.add({.name = "resid_dropout", .saves_mask = true});
  }

  void add(Module& layer, const LatentAttentionBlock& block) const {
    constexpr op::Labels down = TUTTI_LABELS("latent down", "latent input");
    constexpr op::Labels query_up = TUTTI_LABELS("query up", "query input");
    const op::Heads heads{block.heads, block.heads, block.head_dim + block.rope_dim, block.v_head_dim};
    const Count queries = block.heads * heads.qk_dim;
    const bool is_sparse = block.indexer.top_k > 0;
    Module& module =
        layer.add({.name = name_or_mixer("self_attn"),
                   .registered = "q_proj q_a_proj q_a_layernorm q_b_proj kv_a_proj_with_mqa kv_a_layernorm "
                                 "kv_b_proj o_proj",
                   .without_cp = is_sparse ? "sparse attention" : ""});
    if (block.q_lora_rank > 0) {
      module.add(
          linear("q_a_proj", {.labels = down, .in = model_.hidden, .out = block.q_lora_rank, .bias = block.qkv_bias}));
      module.add(row_norm("q_a_layernorm", kernels_, block.q_lora_rank));
      module.add(linear("q_b_proj", up_projection(query_up, block.q_lora_rank, queries, false)));
    } else {
      module.add(linear("q_proj", with_input(up_projection(query_up, model_.hidden, queries, false), Input::saved)));
    }
    module.add(linear("kv_a_proj_with_mqa", {.labels = down,
                                             .in = model_.hidden,
                                             .out = block.kv_lora_rank + block.rope_dim,
                                             .bias = block.qkv_bias,
                                             .input = block.q_lora_rank > 0 ? Input::shared : Input::own}));
    module.add(function(
        op::Redistribute{op::Redistribute::Kind::gather_sequence, block.rope_dim, TUTTI_LABELS("", "rotary keys")}));
    module.add(row_norm("kv_a_layernorm", kernels_, block.kv_lora_rank));
    module.add(linear("kv_b_proj", up_projection(TUTTI_LABELS("kv up", "kv input"), block.kv_lora_rank,
                                                 block.heads * (block.head_dim + block.v_head_dim), false)));
    module.add(function(op::ArrangeHeads{heads, op::ArrangeHeads::From::latents}));
    if (model_.positions == 0) module.add(rotary(kernels_, block.heads, 1, block.rope_dim));
    if (block.indexer.heads > 0) module.add(latent_indexer(block, model_.hidden, kernels_, masked));
    const op::Attention core =
        attention_core(kernels_, heads, {.window = block.sliding_window, .top_k = block.indexer.top_k});
    module.add(function(is_sparse ? sparse_core(core, masked) : core));
    module.add(linear("o_proj", output_projection(block.heads * block.v_head_dim, model_.hidden, block.bias)));
  }

  void add(Module& layer, const CompressedAttentionBlock& block) const {
    Kernels kernels = kernels_;  // Its code has only the eager attention.
    kernels.attention = options_.compiled ? op::AttentionKernel::fused_softmax : op::AttentionKernel::eager_sinks;
    Module& module = layer.add(compressed_attention(name_or_mixer("self_attn"), block, model_.hidden, kernels, masked));
    module.without_cp = module.without_tp;
  }

  void add(Module& layer, const LinearAttentionBlock& block) const {
    constexpr std::string_view what = "linear attention";
    const Count values = block.value_heads * block.value_head_dim;
    const Count gates = 2 * block.value_heads;
    Module& module = layer.add({.name = name_or_mixer("linear_attn"),
                                .registered = "conv1d in_proj_qkvz in_proj_ba norm out_proj",
                                .without_tp = what,
                                .without_cp = what});
    const auto project = [&](std::string_view name, Count width) {
      const op::Linear op = up_projection(TUTTI_LABELS("scan projection", "scan input"), model_.hidden, width, false);
      module.add(linear(name, with_input(op, module.children.empty() ? Input::own : Input::shared)));
    };
    if (layout_.split_linear_attention) {
      project("in_proj_qkv", projected_width(block) - values - gates);
      project("in_proj_z", values);
      project("in_proj_b", block.value_heads);
      project("in_proj_a", block.value_heads);
    } else {
      project("in_proj_qkvz", projected_width(block) - gates);
      project("in_proj_ba", gates);
    }
    add_scan(module, block, kernels_);
    module.add(linear("out_proj", with_input(output_projection(values, model_.hidden, false), Input::own)));
  }

  void add(Module& layer, const MambaBlock& block) const {
    Module& module = layer.add({.name = "mixer", .registered = "conv1d", .without_tp = "Mamba", .without_cp = "Mamba"});
    module.add(linear("in_proj", up_projection(TUTTI_LABELS("scan projection", "scan input"), model_.hidden,
                                               projected_width(block), block.projection_bias)));
    add_scan(module, block);
    // The fused kernel finds this input again from what the norm saves.
    module.add(
        linear("out_proj", output_projection(block.heads * block.head_dim, model_.hidden, block.projection_bias)));
  }

  void add(Module& layer, const LayerInputBlock& block) const { add_layer_input(layer, block, model_, kernels_); }

  Module mlp(std::string_view name, const MlpBlock& block, op::Labels up, op::Labels down, Input input) const {
    Module module{.name = name};
    const auto add_up = [&](std::string_view called, Count width, Input from) {
      module.add(projection(called, with_input(up_projection(up, model_.hidden, width, block.bias), from)));
    };
    const bool has_halves = block.gated && !layout_.fused_gate_up;
    if (layout_.fused_gate_up) {
      add_up(layout_.conv1d ? "c_fc" : "gate_up_proj", block.ffn * (block.gated ? 2 : 1), input);
    } else {
      add_up(has_halves ? "gate_proj" : "up_proj", block.ffn, input);
    }
    module.add({.name = "act_fn"});
    if (has_halves) add_up("up_proj", block.ffn, Input::shared);
    module.add(activation(kernels_.activation, {op::Domain::heads, block.ffn}, block.gated));
    module.add(projection(layout_.conv1d ? "c_proj" : "down_proj",
                          down_projection(down, block.ffn, model_.hidden, block.bias)));
    if (layout_.conv1d) module.add({.name = "dropout", .saves_mask = true});
    return module;
  }

  void add(Module& layer, const MlpBlock& block) const {
    layer.add(mlp(name_or_mixer(layout_.mlp), block, TUTTI_LABELS("mlp up", "mlp input"),
                  TUTTI_LABELS("mlp down", "mlp output"), Input::own));
  }

  Module shared_expert(std::string_view name, const ExpertsBlock& block, Input input) const {
    return mlp(name, {block.shared_expert_ffn, block.gated, block.bias},
               TUTTI_LABELS("shared expert up", "shared expert input"),
               TUTTI_LABELS("shared expert down", "shared expert output"), input);
  }

  // Under tensor parallelism every rank routes all tokens.
  Module router(const ExpertsBlock& block) const {
    constexpr op::Domain domain = op::Domain::replicated;
    const Count table = block.hash_routing ? model_.vocab * block.top_k : 0;
    Module module{.name = layout_.router, .buffer_elems = block.router_bias ? block.experts : table};
    if (block.branch_norms) {
      const op::Extent rows{domain, 1, model_.hidden};
      module.add(norm("norm", kernels_, {.extent = rows}, false));
      module.add(function(op::Elementwise{"route", rows, 2 * op::unary, 2 * op::unary + op::binary, 1},
                          {{.name = "scale", .rows = model_.hidden}}));
    }
    module.add(linear(block.branch_norms ? "proj" : "", {.labels = TUTTI_LABELS("router", "router input"),
                                                         .in = model_.hidden,
                                                         .out = block.experts,
                                                         .bias = block.router_logit_bias,
                                                         .domain = domain,
                                                         .quantizable = false}));
    Module& route = module.add(function(op::Route{block.experts, domain, op::Route::Loss::none, kernels_.fused}));
    if (block.branch_norms) route.parameters = {{.name = "per_expert_scale", .rows = block.experts}};
    return module;
  }

  /// One module holds both stacks of matrices.
  Module routed_experts(const ExpertsBlock& block) const {
    const Count width = block.latent_size > 0 ? block.latent_size : model_.hidden;
    const bool dense = layout_.dense_experts && !options_.torchtitan;
    const op::RoutedTokens tokens{block.experts,  dense ? block.experts : block.top_k, width,
                                  kernels_.fused, dense ? 1 : block.router_groups,     dense ? 1 : block.top_groups};
    const auto stack = [](op::Linear op, std::string_view weight, std::string_view bias) {
      op.quantizable = false;  // torchao converts only nn.Linear modules.
      Module module = linear("", op);
      module.parameters.back().name = bias;
      module.parameters.back().added_later = op.bias;
      module.parameters.front().name = weight;
      return module;
    };
    const bool is_eager = kernels_.activation == ActivationKernel::eager;
    Module module{.name = "experts"};
    module.add(function(op::Dispatch{tokens}));
    module.add(stack(up_projection(TUTTI_LABELS("experts up", ""), width, block.expert_ffn * (block.gated ? 2 : 1),
                                   block.bias, block.experts),
                     block.gated ? "gate_up_proj" : "up_proj", "gate_up_proj_bias"));
    if (kernels_.activation != ActivationKernel::eager_clamped) module.add({.name = "act_fn"});
    module.add(activation(is_eager ? ActivationKernel::eager_halves : kernels_.activation,
                          {op::Domain::experts, block.expert_ffn}, block.gated));
    module.add(
        stack(down_projection(TUTTI_LABELS("experts down", ""), block.expert_ffn, width, block.bias, block.experts),
              "down_proj", "down_proj_bias"));
    module.add(function(op::Combine{tokens, !layout_.dense_experts}));
    return module;
  }

  void add_routed_experts(Module& parent, const ExpertsBlock& block) const {
    constexpr op::Labels labels = TUTTI_LABELS("expert latent", "");
    if (block.latent_size > 0) {
      parent.add(linear("fc1_latent_proj", {labels, {}, model_.hidden, block.latent_size, block.bias, Input::shared}));
    }
    parent.add(routed_experts(block));
    if (block.latent_size > 0) {
      parent.add(linear("fc2_latent_proj", {labels, {}, block.latent_size, model_.hidden, block.bias}));
    }
  }

  void add(Module& layer, const ExpertsBlock& block) const {
    if (block.branch_norms) {
      layer.add(shared_expert(layout_.mlp, block, Input::own));
      layer.add(row_norm("post_feedforward_layernorm_1", kernels_, model_.hidden));
      layer.add(router(block));
      layer.add(row_norm("pre_feedforward_layernorm_2", kernels_, model_.hidden));
      add_routed_experts(layer, block);
      layer.add(row_norm("post_feedforward_layernorm_2", kernels_, model_.hidden));
      layer.add(block.shared_expert_gate ? shared_expert_gate("shared_expert_gate", model_.hidden)
                                         : shared_expert_sum(model_.hidden));
      return;
    }
    const bool has_shared = block.shared_expert_ffn > 0;
    Module& module = layer.add({.name = name_or_mixer(layout_.mlp),
                                .registered = layout_.experts_order,
                                .opaque_to_hooks = layout_.opaque_experts});
    // The router saves the input that they share.
    if (has_shared && layout_.shared_expert_first)
      module.add(shared_expert(layout_.shared_expert, block, Input::saved));
    module.add(router(block));
    add_routed_experts(module, block);
    if (!has_shared) return;
    if (!layout_.shared_expert_first) module.add(shared_expert(layout_.shared_expert, block, Input::saved));
    module.add(block.shared_expert_gate ? shared_expert_gate("shared_expert_gate", model_.hidden)
                                        : shared_expert_sum(model_.hidden));
  }

  TransformersOptions options_;
  TransformersLayout layout_;
};

}  // namespace

ModuleTree transformers_modules(const Model& model, const TransformersOptions& options) {
  ModuleTree tree = TransformersBuilder(model, options, transformers_layout(model.module_layout)).build("Transformers");
  tree.recomputes_lazily = true;
  return tree;
}

bool module_order_is_recorded(const Model& model) {
  using enum ModuleLayout;
  const bool is_gpt2 = model.module_layout == gpt2;
  constexpr ModuleLayout llamas[] = {llama, experts_first, phi3, gemma, deepseek};
  bool recorded = is_gpt2 || std::ranges::count(llamas, model.module_layout) > 0;
  recorded = recorded && (model.norm == Norm::layer) == is_gpt2 && (model.positions > 0) == is_gpt2;
  model.for_each<MlpBlock>(
      [&](const MlpBlock& mlp) { recorded = recorded && mlp.gated != is_gpt2 && mlp.bias == is_gpt2; });
  model.for_each<AttentionBlock>([&](const AttentionBlock& attention) {
    recorded =
        recorded && attention.bias == is_gpt2 && !attention.sinks && !attention.shared_kv && !attention.output_gate;
  });
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& experts) {
    recorded =
        recorded && !is_gpt2 && experts.gated && !experts.bias && experts.latent_size == 0 && !experts.branch_norms;
  });
  model.for_each<LatentAttentionBlock>([&](const auto& latent) { recorded = recorded && latent.indexer.top_k == 0; });
  return recorded && !model.head_bias && model.residual_streams == 1 && model.find<LayerInputBlock>() == nullptr &&
         model.find<MambaBlock>() == nullptr && model.find<LinearAttentionBlock>() == nullptr &&
         model.find<CompressedAttentionBlock>() == nullptr;
}

}  // namespace tutti
