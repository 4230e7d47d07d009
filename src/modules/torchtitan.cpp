#include "modules/torchtitan.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "modules/tree_builder.hpp"

// A module gathers its input once over the tensor-parallel ranks, and sums its output once. Its linears are local.

namespace tutti {
namespace {

Kernels torchtitan_kernels(const Model& model, const TorchtitanOptions& options) {
  const bool compiled = options.compiled;
  const op::AttentionKernel unfused = compiled ? op::AttentionKernel::fused_softmax : op::AttentionKernel::eager;
  return {.norm = model.norm,
          .norm_kernel = compiled ? op::NormKernel::fused : op::NormKernel::two_pass,
          .activation = compiled ? ActivationKernel::fused : ActivationKernel::eager,
          .fused_rotary = compiled,
          .attention = options.flash_attention ? op::AttentionKernel::flash : unfused,
          .context_exchange = options.context_exchange,
          .merges_in_fp32 = true,
          .fused = compiled,
          .compiled = compiled};
}

/// As in DeepSeek-V3 and gpt-oss. The other models' layers register them last.
bool registers_norms_after_attention(const Model& model) {
  return std::ranges::any_of(model.decoder.types.front(), [](const ResidualBlock& block) {
    const auto* attention = std::get_if<AttentionBlock>(&block.body);
    return attention != nullptr ? attention->sinks : std::holds_alternative<LatentAttentionBlock>(block.body);
  });
}

class TorchtitanBuilder final : public TreeBuilder {
 public:
  TorchtitanBuilder(const Model& model, const TorchtitanOptions& options)
      : TreeBuilder(model, torchtitan_kernels(model, options), round_up(model.vocab, options.tp)), options_(options) {}

  Module gather(const op::Labels& labels) const {
    return function(op::Redistribute{op::Redistribute::Kind::column_input, model_.hidden, labels});
  }

 private:
  using Input = op::Linear::Input;

  Module embeddings() const override { return embedding_tables("tok_embeddings", "positions"); }
  std::string_view registration_order() const override {
    return registers_norms_after_attention(model_) ? "attention attention_norm ffn_norm" : "attention feed_forward moe";
  }
  NormNames norm_names(const ResidualBlock& block) const override {
    if (is_feed_forward(block)) return {"ffn_norm", "ffn_output_norm"};
    return {"attention_norm", "attention_output_norm"};
  }

  void add_head(std::vector<LayerModule>& layers) const override {
    using Loss = op::Loss;
    const Loss loss{vocab_, options_.compiled_loss ? Loss::Kernel::compiled : Loss::Kernel::eager,
                    options_.loss_parallel ? Loss::Reduction::three_all_reduces : Loss::Reduction::gather_logits};
    Module& root = layers.emplace_back(LayerModule{.input = hidden_states()}).root;
    op::Operator& op = *root.add(head("lm_head")).op;
    if (options_.loss_chunks > 0) {
      op = op::ChunkedLoss{model_.hidden, loss, options_.loss_chunks};
    } else {
      std::get<op::Linear>(op).local = true;
      root.add(function(loss));
    }
  }

  void add_body(Module& layer, const ResidualBlock& block) const override {
    if (const auto* attention = std::get_if<AttentionBlock>(&block.body)) {
      add_attention(layer.add({.name = "attention", .registered = "qkv_linear wo"}), *attention);
    } else if (const auto* latent = std::get_if<LatentAttentionBlock>(&block.body)) {
      add_latent_attention(layer.add({.name = "attention"}), *latent);
    } else if (const auto* experts = std::get_if<ExpertsBlock>(&block.body)) {
      add_experts(layer.add({.name = "moe", .registered = "routed_experts"}), *experts);
    } else {
      constexpr op::Labels up = TUTTI_LABELS("mlp up", "mlp input");
      constexpr op::Labels down = TUTTI_LABELS("mlp down", "mlp output");
      Module& module = layer.add({.name = "feed_forward", .registered = "w1 w2 w3"});
      if (!options_.async_tp) module.add(gather(up));
      add_mlp(module, std::get<MlpBlock>(block.body), up, down, !options_.async_tp);
      if (!options_.async_tp) module.add(sum(down));
    }
  }

  Module sum(const op::Labels& labels) const {
    return function(op::Redistribute{op::Redistribute::Kind::row_output, model_.hidden, labels});
  }

  static Module local_linear(std::string_view name, op::Linear op, bool is_local = true) {
    op.local = is_local;
    Module module = linear(name, op);
    // Each rank adds a tp-th of a row-parallel bias before the sum, and so finds the whole gradient.
    if (op.bias && op.parallel == op::Linear::Parallel::row)
      module.parameters.back().partial = Parameter::Partial::never;
    return module;
  }

  void add_attention(Module& module, const AttentionBlock& block) const {
    const bool local = !options_.async_tp;
    const op::Heads heads{block.heads, block.kv_heads, block.head_dim, block.head_dim};
    const Count width = (block.heads * (block.output_gate ? 2 : 1) + 2 * block.kv_heads) * block.head_dim;
    const op::Linear input = qkv_projection(model_.hidden, width, block.qkv_bias);
    op::Linear output = output_projection(block.heads * block.head_dim, model_.hidden, block.bias);
    if (local) module.add(gather(input.labels));
    module.add({.name = "qkv_linear"}).add(local_linear("wqkv", input, local));
    module.add(function(op::ArrangeHeads{.heads = heads, .flash = options_.flash_attention}));
    if (block.qk_norm || block.qk_l2_norm) {
      module.add(head_norm("q_norm", kernels_, block.heads, block.head_dim, block.qk_norm));
      module.add(head_norm("k_norm", kernels_, block.kv_heads, block.head_dim, block.qk_norm));
    }
    if (block.rotary_dim > 0) module.add(rotary(kernels_, block.heads, block.kv_heads, block.rotary_dim));
    module.add(function(attention_core(kernels_, heads, {block.sliding_window, block.attention_chunk})));
    if (block.sinks) module.children.back().parameters = {per_head("sinks", block.heads)};
    if (block.output_gate) {
      module.add(sigmoid_gate(kernels_, {op::Domain::heads, block.heads, block.head_dim}));
      output.input = Input::own;
    }
    module.add(local_linear("wo", output, local));
    if (local) module.add(sum(output.labels));
  }

  // Every rank finds the latents of all tokens.
  void add_latent_attention(Module& module, const LatentAttentionBlock& block) const {
    constexpr op::Labels down = TUTTI_LABELS("latent down", "latent input");
    constexpr op::Labels query_up = TUTTI_LABELS("query up", "query input");
    constexpr op::Domain all = op::Domain::replicated;
    const op::Heads heads{block.heads, block.heads, block.head_dim + block.rope_dim, block.v_head_dim};
    const Count queries = block.heads * heads.qk_dim;
    const auto add_whole = [&](Module child) {
      for (Parameter& parameter : module.add(std::move(child)).parameters)
        parameter.partial = Parameter::Partial::always;
    };
    module.add(gather(down));
    if (block.q_lora_rank > 0) {
      add_whole(local_linear("wq_a", {down, {}, model_.hidden, block.q_lora_rank, block.qkv_bias, Input::own, all}));
      add_whole(norm("q_norm", kernels_, {.extent = {all, 1, block.q_lora_rank}}));
      module.add(local_linear("wq_b", up_projection(query_up, block.q_lora_rank, queries, false)));
    } else {
      module.add(local_linear("wq", up_projection(query_up, model_.hidden, queries, false)));
    }
    const Count latents = block.kv_lora_rank + block.rope_dim;
    add_whole(local_linear("wkv_a", {down, {}, model_.hidden, latents, block.qkv_bias, Input::shared, all}));
    module.add(rotary(kernels_, block.heads, 1, block.rope_dim));
    add_whole(norm("kv_norm", kernels_, {.extent = {all, 1, block.kv_lora_rank}}));
    module.add(local_linear("wkv_b", up_projection(TUTTI_LABELS("kv up", "kv input"), block.kv_lora_rank,
                                                   block.heads * (block.head_dim + block.v_head_dim), false)));
    module.add(function(op::ArrangeHeads{heads, op::ArrangeHeads::From::latents}));
    module.add(function(attention_core(kernels_, heads, {block.sliding_window})));
    const op::Linear output = output_projection(block.heads * block.v_head_dim, model_.hidden, block.bias);
    module.add(local_linear("wo", output));
    module.add(sum(output.labels));
  }

  /// With `experts`, its matrices are the module's own stacks.
  void add_mlp(Module& module, const MlpBlock& block, op::Labels up, op::Labels down, bool local,
               Count experts = 0) const {
    const auto add = [&](std::string_view name, op::Linear op) {
      op.quantizable = experts == 0 || options_.quantizes_experts;
      Module& added = module.add(local_linear(experts > 0 ? "" : name, op, local));
      if (experts > 0) added.parameters.front().name = name;
    };
    // Only gpt-oss's experts have biases. One matrix finds both halves of their activation, which clamps them.
    const bool joined = experts > 0 && block.gated && block.bias;
    op::Linear first = up_projection(up, model_.hidden, (joined ? 2 : 1) * block.ffn, block.bias, experts);
    add("w1", first);
    first.input = Input::shared;
    if (block.gated && !joined) add("w3", first);
    const ActivationKernel kernel =
        joined && !options_.compiled ? ActivationKernel::eager_clamped : kernels_.activation;
    module.add(activation(kernel, {experts > 0 ? op::Domain::experts : op::Domain::heads, block.ffn}, block.gated));
    add("w2", down_projection(down, block.ffn, model_.hidden, block.bias, experts));
  }

  void add_experts(Module& module, const ExpertsBlock& block) const {
    constexpr op::Labels input = TUTTI_LABELS("router", "experts input");
    const op::Domain domain = options_.expert_parallel ? op::Domain::sequence : op::Domain::replicated;
    const op::RoutedTokens tokens{block.experts,  block.top_k,         model_.hidden,
                                  kernels_.fused, block.router_groups, block.top_groups};
    if (!options_.expert_parallel) {
      // torchtitan takes the routed experts' gradients of their inputs for whole ones, so that only shared experts make
      // backward sum anything. gather_columns moves as many elements, and is silent in backward.
      using enum op::Redistribute::Kind;
      module.add(function(
          op::Redistribute{block.shared_expert_ffn > 0 ? column_input : gather_columns, model_.hidden, input}));
    }

    Module& router = module.add({.name = "router"});
    router.add(linear("gate", {.labels = input,
                               .in = model_.hidden,
                               .out = block.experts,
                               .bias = block.router_logit_bias,
                               .domain = domain,
                               .quantizable = false}));
    router.add(function(op::Route{block.experts, domain, op::Route::Loss::none, kernels_.fused}));

    Module& routed = module.add({.name = "routed_experts", .takes_adapter = false});
    routed.add(function(op::Dispatch{tokens}));
    add_mlp(routed, {block.expert_ffn, block.gated, block.bias}, TUTTI_LABELS("experts up", ""),
            TUTTI_LABELS("experts down", ""), true, block.experts);
    routed.add(function(op::Combine{tokens, true}));

    if (block.shared_expert_ffn > 0) {
      constexpr op::Labels up = TUTTI_LABELS("shared expert up", "shared expert input");
      Module& shared = module.add({.name = "shared_experts", .registered = "w1 w2 w3"});
      if (options_.expert_parallel) shared.add(gather(up));
      add_mlp(shared, {block.shared_expert_ffn, block.gated, block.bias}, up,
              TUTTI_LABELS("shared expert down", "shared expert output"), true);
      module.add(block.shared_expert_gate ? shared_expert_gate("shared_expert_gate", model_.hidden)
                                          : shared_expert_sum(model_.hidden));
    }
    module.add(sum(TUTTI_LABELS("", "experts output")));
  }

  TorchtitanOptions options_;
};

}  // namespace

std::string_view beyond_torchtitan(const Model& model) {
  if (model.residual_streams > 1) return "hyper-connections";
  for (const Layer& layer : model.decoder.types) {
    for (const ResidualBlock& block : layer) {
      const auto* attention = std::get_if<AttentionBlock>(&block.body);
      const auto* latent = std::get_if<LatentAttentionBlock>(&block.body);
      const auto* experts = std::get_if<ExpertsBlock>(&block.body);
      if (attention == nullptr && latent == nullptr && !is_feed_forward(block)) return kind_of(block.body);
      const std::pair<bool, std::string_view> features[] = {
          {attention != nullptr && attention->qk_norm_across_heads, "qk_norm_across_heads"},
          {attention != nullptr && attention->value_norm, "value_norm"},
          {attention != nullptr && attention->keys_as_values, "keys_as_values"},
          {attention != nullptr && attention->shared_kv, "shared_kv"},
          {latent != nullptr && latent->indexer.top_k > 0, "index_top_k"},
          {experts != nullptr && experts->latent_size > 0, "latent_size"},
          {experts != nullptr && experts->branch_norms, "branch_norms"}};
      for (const auto& [present, name] : features) {
        if (present) return name;
      }
    }
  }
  return {};
}

ModuleTree torchtitan_modules(const Model& model, const TorchtitanOptions& options) {
  TorchtitanBuilder builder(model, options);
  ModuleTree tree = builder.build("torchtitan");
  tree.types[tree.output.front()].root.add(builder.gather(TUTTI_LABELS("head", "head input")));
  for (LayerModule& layer : tree.types) layer.recomputes_on_demand = true;
  return tree;
}

}  // namespace tutti
