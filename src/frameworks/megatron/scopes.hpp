#pragma once

#include <optional>
#include <string>

#include "modules/megatron_scopes.hpp"

// Megatron's lists of modules as text: names with spaces or commas between them.

namespace tutti::megatron {

inline constexpr std::string_view recomputed_modules_rule =
    "must list some of core_attn, layernorm, mla_up_proj, mlp, moe, moe_act and shared_experts";
inline constexpr std::string_view graphed_modules_rule =
    "must be full, or list some of attn, mamba, mlp, moe, moe_router and moe_preprocess";

/// What --recompute moe stands for.
inline constexpr RecomputedModules experts_and_norms{.layernorm = true, .moe = true};
/// What `full` stands for.
inline constexpr GraphedModules whole_layers{.attn = true, .mamba = true, .mlp = true, .moe = true};

std::optional<RecomputedModules> read_recomputed_modules(std::string_view text);
std::optional<GraphedModules> read_graphed_modules(std::string_view text);

/// With spaces.
std::string spell_modules(const RecomputedModules& modules);
std::string spell_modules(const GraphedModules& modules);

}  // namespace tutti::megatron
