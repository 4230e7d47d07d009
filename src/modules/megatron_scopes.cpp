#include "modules/megatron_scopes.hpp"

#include <span>

namespace tutti {
namespace {

using Leaves = std::span<Module* const>;

std::vector<Module*> leaves_below(std::span<Module> modules) {
  std::vector<Module*> leaves;
  for (Module& module : modules) {
    for_each_module(module, [&](Module& each) {
      if (each.op) leaves.push_back(&each);
    });
  }
  return leaves;
}

std::span<Module>::iterator child_named(std::span<Module> children, std::string_view name) {
  return std::ranges::find(children, name, &Module::name);
}

bool is_body(const Module& module) {
  return module.name == "self_attention" || module.name == "mixer" || module.name == "mlp";
}

/// A residual block, among the children of a layer.
struct BlockModules {
  std::span<Module> all;
  Module* norm = nullptr;  ///< Null if there is none, or it is part of the body.
  Module* body = nullptr;

  bool has_experts() const { return std::ranges::count(body->children, "experts", &Module::name) > 0; }
};

void for_each_block(ModuleTree& tree, const auto& visit) {
  for (LayerModule& layer : tree.types) {
    if (!layer.is_decoder) continue;
    const std::span<Module> children = layer.root.children;
    std::size_t end = children.size();
    for (std::size_t body = end; body-- > 0;) {
      if (!is_body(children[body])) continue;
      const bool has_norm = body > 0 && operator_of<op::Normalize>(children[body - 1]) != nullptr;
      const std::size_t begin = std::ranges::any_of(children.first(body), is_body) ? body - (has_norm ? 1 : 0) : 0;
      visit(BlockModules{children.subspan(begin, end - begin), has_norm ? &children[body - 1] : nullptr,
                         &children[body]});
      end = begin;
    }
  }
}

/// A checkpoint: of all that the leaves save, only their input stays.
void checkpoint(Leaves leaves, bool keeps_input) {
  for (Module* leaf : leaves) leaf->recomputed = {.runs_again = true, .drops_saved = true};
  leaves.front()->recomputed.keeps_input = keeps_input;
}

/// The makers' output is not kept for the leaf that reads it.
void discard_output(Leaves makers, Module& reader) {
  for (Module* leaf : makers) leaf->recomputed.runs_again = true;
  reader.recomputed.drops_saved = true;
  reader.recomputed.keeps_input = false;
}

void recompute_in_attention(const BlockModules& block) {
  const std::span<Module> children = block.body->children;
  const auto first = child_named(children, "linear_q_up_proj");
  const auto core = child_named(children, "core_attention");
  const bool is_plain_latent = child_named(children, "linear_kv_up_proj") != children.end();
  if (is_plain_latent) discard_output(leaves_below({first, core}), *core);
}

void recompute_in_experts(const BlockModules& block, const RecomputedModules& modules) {
  const std::span<Module> children = block.body->children;
  if (modules.moe) return checkpoint(leaves_below(children), true);
  // The router saves the input of the shared expert.
  if (const auto shared = child_named(children, "shared_experts"); modules.shared_experts && shared != children.end())
    checkpoint(leaves_below({shared, 1}), false);
  if (!modules.moe_act) return;
  const std::vector<Module*> experts = leaves_below({child_named(children, "experts"), 1});
  discard_output(Leaves(experts).subspan(1, experts.size() - 2), *experts.back());
}

/// Its output is saved by the first linear that does not leave that to another.
void recompute_norm(const BlockModules& block) {
  for (Module* leaf : leaves_below(block.body->children)) {
    leaf->recomputed.keeps_input = false;
    const auto* linear = operator_of<op::Linear>(*leaf);
    if (linear != nullptr && linear->input == op::Linear::Input::own) return discard_output({&block.norm, 1}, *leaf);
  }
}

}  // namespace

void recompute_modules(ModuleTree& tree, const RecomputedModules& modules, bool transformer_engine) {
  for_each_block(tree, [&](const BlockModules& block) {
    const bool is_dense_mlp = block.body->name == "mlp" && !block.has_experts();
    if (is_dense_mlp && modules.mlp) checkpoint(leaves_below(block.body->children), true);
    if (block.has_experts()) recompute_in_experts(block, modules);
    if (modules.mla_up_proj) recompute_in_attention(block);
    if (modules.layernorm && block.norm != nullptr && !(is_dense_mlp && transformer_engine)) recompute_norm(block);
  });
}

void capture_modules(ModuleTree& tree, const GraphedModules& modules) {
  for_each_block(tree, [&](const BlockModules& block) {
    const bool whole = block.has_experts()           ? modules.moe
                       : block.body->name == "mlp"   ? modules.mlp
                       : block.body->name == "mixer" ? modules.mamba
                                                     : modules.attn;
    if (!whole && !(block.has_experts() && modules.moe_router)) return;
    for (Module* leaf : leaves_below(block.all)) {
      if (!whole && operator_of<op::Dispatch>(*leaf) != nullptr) return;
      leaf->in_graph = true;
    }
  });
}

}  // namespace tutti
