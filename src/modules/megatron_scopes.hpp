#pragma once

#include "modules/module.hpp"

// Megatron Core's choices of the parts of a layer, for trees that `megatron_modules` made.

namespace tutti {

/// Its recompute_modules.
struct RecomputedModules {
  bool core_attn = false;
  bool layernorm = false;
  bool mla_up_proj = false;
  bool mlp = false;
  bool moe = false;
  bool moe_act = false;
  bool shared_experts = false;

  bool operator==(const RecomputedModules&) const = default;
};

/// Its cuda_graph_modules.
struct GraphedModules {
  bool attn = false;
  bool mamba = false;
  bool mlp = false;
  bool moe = false;
  bool moe_router = false;      ///< All of the block before its dispatch.
  bool moe_preprocess = false;  ///< A few kernels of the dispatch, which are not told apart from the rest.

  bool operator==(const GraphedModules&) const = default;
};

/// All but core_attn, which lowering does itself. Transformer Engine's norms that are part of a linear are not
/// recomputed.
void recompute_modules(ModuleTree& tree, const RecomputedModules& modules, bool transformer_engine);

void capture_modules(ModuleTree& tree, const GraphedModules& modules);

}  // namespace tutti
