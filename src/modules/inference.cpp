#include "modules/inference.hpp"

#include <map>

#include "modules/leaves.hpp"
#include "modules/megatron.hpp"

// The traffic follows recordings of vLLM 0.32, and its source for the models that those lack.

namespace tutti {
namespace {

using Resharding = op::Reshard::Kind;

Module reshard(Resharding kind, Count width = 0, std::string_view label = {}) {
  return function(op::Reshard{kind, width, label});
}

template <typename Operator>
auto child_with(Module& parent) {
  return std::ranges::find_if(parent.children, [](Module& child) { return operator_of<Operator>(child) != nullptr; });
}

Module* child_named(Module& parent, std::string_view name) {
  const auto found = std::ranges::find(parent.children, name, &Module::name);
  return found == parent.children.end() ? nullptr : &*found;
}

/// Null for a layer without experts.
Module* experts_block(Module& layer) {
  Module* mlp = child_named(layer, "mlp");
  return mlp != nullptr && child_named(*mlp, "experts") != nullptr ? mlp : nullptr;
}

void leave_sum(Module& parent) {
  for_each_module(parent, [](Module& module) {
    if (auto* linear = operator_of<op::Linear>(module)) linear->local = true;
  });
}

/// Every rank holds all of it, and runs it on its own tokens.
void replicate(Module& parent) {
  for_each_module(parent, [](Module& module) {
    for (Parameter& parameter : module.parameters) parameter.sharding = Parameter::Sharding::replicated;
    if (auto* work = operator_of<op::Elementwise>(module)) work->extent.domain = op::Domain::replicated;
    if (auto* linear = operator_of<op::Linear>(module)) {
      linear->parallel = op::Linear::Parallel::none;
      linear->divides = {};
    }
  });
}

/// With more ranks than key/value heads, each projects a copy of its own head, and nothing is gathered.
void copy_kv_heads(Module& attention, Count tp) {
  const auto gather = child_with<op::GatherHeads>(attention);
  if (gather == attention.children.end()) return;
  const op::Heads heads = std::get<op::GatherHeads>(*gather->op).heads;
  const Count copies = std::max<Count>(tp - heads.keys, 0) * (heads.qk_dim + heads.v_dim);
  for_each_module(attention.children.front(), [&](Module& module) {
    auto* qkv = operator_of<op::Linear>(module);
    if (qkv == nullptr) return;
    qkv->out += copies;
    qkv->divides = {};
    for (Parameter& parameter : module.parameters) parameter.rows += copies;
  });
  attention.children.erase(gather);
  attention.children.erase(child_with<op::ArrangeHeads>(attention));
}

void cache_latents(Module& attention) {
  const Module* down = child_named(attention, "linear_kv_down_proj");
  if (down == nullptr) return;
  std::get<op::Attention>(*child_with<op::Attention>(attention)->op).latent = std::get<op::Linear>(*down->op).out;
}

void fuse_kernels(Module& module) {
  std::erase_if(module.children, [](Module& child) { return operator_of<op::ResidualAdd>(child) != nullptr; });
  if (const auto* norm = operator_of<op::Normalize>(module); norm != nullptr && norm->of_hidden_states) {
    module.op = op::Elementwise{"norm", op::Extent(norm->extent), op::kernel(2, 2)};
  } else if (auto* rotary = operator_of<op::Rotary>(module)) {
    rotary->forward = op::unary;
  } else if (operator_of<op::Route>(module) != nullptr) {
    module.op = op::Elementwise{};  // The experts' kernel routes.
  }
}

void fuse_experts(Module& block) {
  Module& experts = *child_named(block, "experts");
  const auto& up = std::get<op::Linear>(*experts.children.front().op);
  const auto& down = std::get<op::Linear>(*experts.children.back().op);
  experts.op =
      op::FusedExperts{std::get<op::Dispatch>(*child_with<op::Dispatch>(block)->op).tokens, down.in, up.out > down.in};
  for (const Module& child : experts.children)
    experts.parameters.insert(experts.parameters.end(), child.parameters.begin(), child.parameters.end());
  experts.children.clear();
}

/// The shared and the routed experts' partial sums go in one all-reduce, unless each has a norm after it.
void place_experts(Module& block, Count hidden, ExpertTokens tokens) {
  constexpr std::string_view label = "experts output";
  Module* shared = child_named(block, "shared_experts");
  if (tokens == ExpertTokens::all) {
    const bool apart = child_named(block, "post_experts_layernorm") != nullptr;
    if (shared != nullptr && !apart) leave_sum(*shared);
    block.children.insert(block.children.end() - (apart ? 1 : 0), reshard(Resharding::sum, hidden, label));
    return;
  }
  if (shared != nullptr) replicate(*shared);
  if (tokens != ExpertTokens::split) return;
  block.children.insert(block.children.begin(), reshard(Resharding::split));
  block.add(reshard(Resharding::gather, hidden, label));
}

/// Attention before experts ends in a reduce-scatter. A layer that needs all tokens gathers them first, and the
/// residual too if it goes on with all.
void keep_tokens_split(ModuleTree& tree, Count hidden, bool from_start) {
  const auto rejoin = [&](Module& layer, Count tensors, std::string_view label) {
    layer.children.insert(layer.children.begin(), reshard(Resharding::gather, tensors * hidden, label));
  };
  std::map<std::pair<std::uint16_t, bool>, std::uint16_t> rewritten;
  bool is_split = from_start;
  for (std::uint16_t& type : tree.decoder) {
    const bool splits = experts_block(tree.types[type].root) != nullptr;
    const auto [known, is_new] = rewritten.try_emplace({type, is_split}, static_cast<std::uint16_t>(tree.types.size()));
    if (is_new) {
      Module& layer = tree.types.emplace_back(LayerModule(tree.types[type])).root;
      Module* attention = splits ? child_named(layer, "self_attention") : nullptr;
      const auto next = attention != nullptr ? attention - layer.children.data() + 1 : 0;
      if (attention != nullptr) leave_sum(*attention);
      if (splits) {
        layer.children.insert(
            layer.children.begin() + next,
            reshard(attention != nullptr ? Resharding::scatter : Resharding::split, hidden, "attention output"));
      }
      if (is_split) rejoin(layer, splits ? 1 : 2, splits ? "attention input" : "rejoin tokens");
    }
    type = known->second;
    is_split = splits;
  }
  if (is_split) rejoin(tree.types[tree.output.front()].root, from_start ? 1 : 2, "rejoin tokens");
}

}  // namespace

ModuleTree inference_modules(const Model& model, const InferenceOptions& options) {
  ModuleTree tree = megatron_modules(model, {.vocab = options.vocab});
  tree.code_base = "vLLM";
  for (LayerModule& layer : tree.types) {
    if (Module* attention = child_named(layer.root, "self_attention")) {
      copy_kv_heads(*attention, options.tp);
      cache_latents(*attention);
    }
    if (Module* block = experts_block(layer.root)) {
      fuse_experts(*block);
      place_experts(*block, model.hidden, options.expert_tokens);
    }
    for_each_module(layer.root, fuse_kernels);
  }
  std::vector<Module>& head = tree.types[tree.output.back()].root.children;
  head.back() = function(op::Sample{options.vocab});
  head.insert(head.begin(), reshard(Resharding::last));
  if (options.expert_tokens >= ExpertTokens::split_from_first)
    keep_tokens_split(tree, model.hidden, options.expert_tokens == ExpertTokens::split_throughout);
  return tree;
}

}  // namespace tutti
