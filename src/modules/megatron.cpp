#include "modules/megatron.hpp"

#include <algorithm>

#include "modules/layer_inputs.hpp"
#include "modules/recurrent_blocks.hpp"
#include "modules/sparse_attention.hpp"
#include "modules/tree_builder.hpp"

// Attention, the MLP and experts follow recordings of Megatron-LM 0.19. The other blocks follow the source of Megatron
// Core 0.21.

namespace tutti {
namespace {

Kernels megatron_kernels(const Model& model, const MegatronOptions& options) {
  const bool fused = options.transformer_engine;
  // A GPT that is given without its table of positions has no rotary kernels to spell out.
  const bool is_gpt = model.module_layout == ModuleLayout::mpt || model.module_layout == ModuleLayout::gpt2;
  return {.norm = model.norm,
          .norm_kernel = fused ? op::NormKernel::fused : op::NormKernel::two_pass,
          .activation = fused ? ActivationKernel::fused : ActivationKernel::eager_halves,
          .fused_rotary = fused || is_gpt,
          .attention = options.flash_attention ? op::AttentionKernel::flash : op::AttentionKernel::fused_softmax,
          .context_exchange = options.context_exchange,
          .dropout = options.dropout,
          .fused = fused};
}

class MegatronBuilder final : public TreeBuilder {
 public:
  MegatronBuilder(const Model& model, const MegatronOptions& options)
      : TreeBuilder(model, megatron_kernels(model, options), options.vocab),
        options_(options),
        sparse_{.sparse = options.transformer_engine} {}

 private:
  using Input = op::Linear::Input;

  Module embeddings() const override { return embedding_tables("word_embeddings", "position_embeddings"); }
  std::string_view final_norm_name() const override { return "final_layernorm"; }

  void add_head(std::vector<LayerModule>& layers) const override {
    using Loss = op::Loss;
    const Loss::Reduction reduction = options_.loss == Loss::Kernel::in_place ? Loss::Reduction::gather_statistics
                                      : options_.loss == Loss::Kernel::sharded_fused
                                          ? Loss::Reduction::two_all_reduces
                                          : Loss::Reduction::three_all_reduces;
    Module& root = layers.emplace_back(LayerModule{.input = hidden_states()}).root;
    root.add(head("output_layer"));
    root.add(function(Loss{vocab_, options_.loss, reduction}));
  }

  void add_body(Module& layer, const ResidualBlock& block) const override {
    std::visit([&](const auto& body) { add(layer, body); }, block.body);
    const bool has_one_projection = std::holds_alternative<AttentionBlock>(block.body) ||
                                    std::holds_alternative<LinearAttentionBlock>(block.body) ||
                                    std::holds_alternative<MambaBlock>(block.body);
    if (options_.transformer_engine && block.input_norm && has_one_projection) fold_input_norm(layer);
  }

  /// Transformer Engine makes one module of a block's norm and its first linear.
  static void fold_input_norm(Module& layer) {
    const auto norm = layer.children.end() - 2;
    Module& projection = layer.children.back().children.front();
    Module folded{.name = std::exchange(projection.name, {})};
    norm->name = {};
    folded.add(std::move(*norm));
    folded.add(std::move(projection));
    projection = std::move(folded);
    layer.children.erase(norm);
  }

  /// With skip_bias_add, the linear returns its bias for the next kernel to add.
  static Module skipping_bias(std::string_view name, const op::Linear& op) {
    Module module = linear(name, op);
    module.parameters.back().added_later = op.bias;
    return module;
  }

  void add(Module& layer, const AttentionBlock& block) const {
    const op::Heads heads{block.heads, block.kv_heads, block.head_dim, block.head_dim};
    const Count own_kv_heads = block.shared_kv ? 0 : block.kv_heads;
    const Count width =
        (block.heads * (block.output_gate ? 2 : 1) + own_kv_heads * (block.keys_as_values ? 1 : 2)) * block.head_dim;
    // The core and the output projection belong to attention's base class.
    Module& module = layer.add({.name = "self_attention", .registered = "core_attention linear_proj"});
    op::Linear qkv = qkv_projection(model_.hidden, width, block.qkv_bias);
    qkv.divides = "outputs for queries, keys and values";
    module.add(linear("linear_qkv", qkv));
    if (!block.shared_kv) module.add(function(op::GatherHeads{heads, width, options_.flash_attention}));
    if (block.qk_norm || block.qk_norm_across_heads || block.qk_l2_norm) {
      for (const auto& [name, count] : {std::pair("q_layernorm", block.heads), {"k_layernorm", own_kv_heads}}) {
        if (count == 0) continue;
        module.add(head_norm(name, kernels_, count, block.head_dim, !block.qk_l2_norm, block.qk_norm_across_heads));
      }
    }
    if (block.value_norm && !block.shared_kv)
      module.add(head_norm("v_layernorm", kernels_, block.kv_heads, block.head_dim, false));
    if (!block.shared_kv) module.add(function(op::ArrangeHeads{.heads = heads, .flash = options_.flash_attention}));
    if (block.rotary_dim > 0) module.add(rotary(kernels_, block.heads, own_kv_heads, block.rotary_dim));
    op::Attention core = attention_core(kernels_, heads, {block.sliding_window, block.attention_chunk});
    core.shares_kv_heads = true;
    core.borrows_keys = block.shared_kv;
    if (block.head_dim > op::widest_flash_head) {
      core.kernel = op::AttentionKernel::fused_softmax;
      module.without_cp = "attention with heads too wide for flash attention";
    }
    module.add({.name = "core_attention", .op = core});
    if (block.sinks) module.children.back().parameters = {per_head("softmax_offset", block.heads)};
    op::Linear output = output_projection(block.heads * block.head_dim, model_.hidden, block.bias);
    if (block.output_gate) {
      module.add(sigmoid_gate(kernels_, {op::Domain::heads, block.heads, block.head_dim}));
      output.input = Input::own;
    }
    module.add(skipping_bias("linear_proj", output));
  }

  // Every rank holds the whole down projections, and runs them on its own tokens.
  void add_latents(Module& module, const LatentAttentionBlock& block) const {
    constexpr op::Labels down = TUTTI_LABELS("latent down", "latent input");
    const bool has_query_latent = block.q_lora_rank > 0;
    if (has_query_latent) {
      module.add(linear("linear_q_down_proj", {down, {}, model_.hidden, block.q_lora_rank, block.qkv_bias}));
      module.add(row_norm("q_layernorm", kernels_, block.q_lora_rank));
    }
    module.add(linear("linear_kv_down_proj", {down,
                                              {},
                                              model_.hidden,
                                              block.kv_lora_rank + block.rope_dim,
                                              block.qkv_bias,
                                              has_query_latent ? Input::shared : Input::own}));
    module.add(gather_tokens(block.rope_dim, TUTTI_LABELS("", "rotary keys")));
    module.add(row_norm("kv_layernorm", kernels_, block.kv_lora_rank));
    op::Linear up =
        up_projection(TUTTI_LABELS("query up", "query input"), has_query_latent ? block.q_lora_rank : model_.hidden,
                      block.heads * (block.head_dim + block.rope_dim), false);
    if (!has_query_latent) up.input = Input::saved;
    module.add(linear("linear_q_up_proj", up));
  }

  static Module gather_tokens(Count width, op::Labels labels) {
    return function(op::Redistribute{op::Redistribute::Kind::gather_sequence, width, labels});
  }

  /// Sparse attention moves the up projections of keys and values to the queries and the output, so that all heads
  /// attend to the one latent.
  void add_absorbed_core(Module& module, const LatentAttentionBlock& block) const {
    const auto for_each_head = [&](std::string_view name, Count in, Count out) {
      return linear(name, {.labels = TUTTI_LABELS("kv up", "kv input"),
                           .in = block.heads * in,
                           .out = block.heads * out,
                           .domain = op::Domain::heads,
                           .groups = block.heads,
                           .quantizable = false});
    };
    const op::Heads heads{block.heads, 1, block.kv_lora_rank + block.rope_dim, block.kv_lora_rank};
    module.add(gather_tokens(block.kv_lora_rank, TUTTI_LABELS("", "kv input")));
    module.add(for_each_head("linear_k_up_proj", block.head_dim, block.kv_lora_rank));
    module.add(function(op::ArrangeHeads{heads, op::ArrangeHeads::From::latents}));
    module.add(rotary(kernels_, block.heads, 1, block.rope_dim));
    if (block.indexer.heads > 0) module.add(latent_indexer(block, model_.hidden, kernels_, sparse_));
    op::Attention core = attention_core(kernels_, heads, {.top_k = block.indexer.top_k});
    core.values_in_keys = core.shares_kv_heads = true;
    module.add({.name = "core_attention", .op = sparse_core(core, sparse_)});
    Module& values = module.add(for_each_head("linear_v_up_proj", block.kv_lora_rank, block.v_head_dim));
    std::get<op::Linear>(*values.op).input = Input::saved;
  }

  void add(Module& layer, const LatentAttentionBlock& block) const {
    Module& module = layer.add({.name = "self_attention",
                                .registered = "indexer linear_proj linear_q_down_proj q_layernorm linear_q_up_proj"});
    add_latents(module, block);
    op::Linear output = output_projection(block.heads * block.v_head_dim, model_.hidden, block.bias);
    if (block.indexer.top_k > 0) {
      add_absorbed_core(module, block);
      output.input = Input::own;
    } else {
      const op::Heads heads{block.heads, block.heads, block.head_dim + block.rope_dim, block.v_head_dim};
      module.add(linear("linear_kv_up_proj", up_projection(TUTTI_LABELS("kv up", "kv input"), block.kv_lora_rank,
                                                           block.heads * (block.head_dim + block.v_head_dim), false)));
      module.add(function(op::ArrangeHeads{heads, op::ArrangeHeads::From::latents}));
      if (model_.positions == 0) module.add(rotary(kernels_, block.heads, 1, block.rope_dim));
      module.add({.name = "core_attention", .op = attention_core(kernels_, heads, {block.sliding_window})});
    }
    module.add(skipping_bias("linear_proj", output));
  }

  void add(Module& layer, const CompressedAttentionBlock& block) const {
    layer.add(compressed_attention("self_attention", block, model_.hidden, kernels_, sparse_));
  }

  Module scan_projection(Count width, bool bias) const {
    return linear("in_proj", up_projection(TUTTI_LABELS("scan projection", "scan input"), model_.hidden, width, bias));
  }

  Module scan_output(Count width, bool bias) const {
    op::Linear op = output_projection(width, model_.hidden, bias);
    op.input = Input::own;
    return skipping_bias("out_proj", op);
  }

  void add(Module& layer, const LinearAttentionBlock& block) const {
    Module& module = layer.add({.name = "self_attention"});
    module.add(scan_projection(projected_width(block), false));
    add_scan(module, block, kernels_);
    module.add(scan_output(block.value_heads * block.value_head_dim, false));
  }

  void add(Module& layer, const MambaBlock& block) const {
    Module& module = layer.add({.name = "mixer"});
    module.add(scan_projection(projected_width(block), block.projection_bias));
    add_scan(module, block);
    module.add(scan_output(block.heads * block.head_dim, block.projection_bias));
  }

  void add(Module& layer, const LayerInputBlock& block) const { add_layer_input(layer, block, model_, kernels_); }

  void add(Module& layer, const MlpBlock& block) const {
    Module& module = layer.add({.name = "mlp"});
    module.add(skipping_bias("linear_fc1", up_projection(TUTTI_LABELS("mlp up", "mlp input"), model_.hidden,
                                                         block.ffn * (block.gated ? 2 : 1), block.bias)));
    module.add(activation(kernels_.activation, {op::Domain::heads, block.ffn}, block.gated));
    module.add(skipping_bias(
        "linear_fc2", down_projection(TUTTI_LABELS("mlp down", "mlp output"), block.ffn, model_.hidden, block.bias)));
  }

  Module shared_expert(const ExpertsBlock& block) const {
    const Count ffn = block.shared_expert_ffn;
    op::Linear up = up_projection(TUTTI_LABELS("shared expert up", "shared expert input"), model_.hidden,
                                  ffn * (block.gated ? 2 : 1), block.bias);
    if (!block.branch_norms) up.input = Input::saved;  // By the router.
    Module module{.name = "shared_experts"};
    module.add(linear("linear_fc1", up));
    module.add(activation(kernels_.activation, {op::Domain::heads, ffn}, block.gated));
    module.add(linear("linear_fc2", down_projection(TUTTI_LABELS("shared expert down", "shared expert output"), ffn,
                                                    model_.hidden, block.bias)));
    if (block.branch_norms) module.add(row_norm("post_layernorm", kernels_, model_.hidden));
    module.add(block.shared_expert_gate ? shared_expert_gate("", model_.hidden) : shared_expert_sum(model_.hidden));
    return module;
  }

  Module router(const ExpertsBlock& block) const {
    const auto scale = [](std::string_view name, Count size) {
      return Parameter{.name = name, .rows = size, .partial = Parameter::Partial::sequence_parallel};
    };
    Module module{.name = "router"};
    if (block.branch_norms)
      module.add(row_norm("", kernels_, model_.hidden, false)).parameters = {scale("scale", model_.hidden)};
    module.add(linear("", {.labels = TUTTI_LABELS("router", "router input"),
                           .in = model_.hidden,
                           .out = block.experts,
                           .bias = block.bias || block.router_logit_bias,
                           .quantizable = false}));
    Module& route = module.add(function(
        op::Route{block.experts, op::Domain::sequence, options_.router_loss, kernels_.fused, block.router_bias}));
    if (block.branch_norms) route.parameters = {scale("per_expert_scale", block.experts)};
    return module;
  }

  // The routing probabilities travel with the tokens and scale the activations, so combining saves nothing.
  Module routed_experts(const ExpertsBlock& block, Count width) const {
    const bool grouped = options_.grouped_gemm;
    const Count up_width = block.expert_ffn * (block.gated ? 2 : 1);
    Module module{.name = "experts", .per_expert = !grouped};
    const auto add_linear = [&](std::string_view name, const op::Linear& op) {
      module.add(linear(grouped ? name : "", op)).per_expert = grouped;
    };
    add_linear("linear_fc1", up_projection(TUTTI_LABELS("experts up", ""), width, up_width, block.bias, block.experts));
    module.add(activation(kernels_.activation, {op::Domain::experts, block.expert_ffn}, block.gated));
    add_linear("linear_fc2",
               down_projection(TUTTI_LABELS("experts down", ""), block.expert_ffn, width, block.bias, block.experts));
    return module;
  }

  void add(Module& layer, const ExpertsBlock& block) const {
    constexpr op::Labels latent = TUTTI_LABELS("expert latent", "");
    const Count width = block.latent_size > 0 ? block.latent_size : model_.hidden;
    const op::RoutedTokens tokens{block.experts,  block.top_k,         width,
                                  kernels_.fused, block.router_groups, block.top_groups};
    Module& module = layer.add({.name = "mlp", .registered = "router fc1_latent_proj fc2_latent_proj experts"});
    if (block.shared_expert_ffn > 0) module.add(shared_expert(block));
    module.add(router(block));
    if (block.branch_norms) module.add(row_norm("pre_experts_layernorm", kernels_, model_.hidden));
    if (block.latent_size > 0)
      module.add(linear("fc1_latent_proj", {latent, {}, model_.hidden, width, block.bias, Input::shared}));
    module.add(function(op::Dispatch{tokens}));
    module.add(routed_experts(block, width));
    module.add(function(op::Combine{tokens}));
    if (block.latent_size > 0) module.add(linear("fc2_latent_proj", {latent, {}, width, model_.hidden, block.bias}));
    if (block.branch_norms) module.add(row_norm("post_experts_layernorm", kernels_, model_.hidden));
  }

  MegatronOptions options_;
  SparseKernels sparse_;
};

}  // namespace

ModuleTree megatron_modules(const Model& model, const MegatronOptions& options) {
  return MegatronBuilder(model, options).build("Megatron");
}

}  // namespace tutti
