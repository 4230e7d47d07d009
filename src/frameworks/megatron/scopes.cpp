#include "frameworks/megatron/scopes.hpp"

#include <span>

#include "base/text.hpp"

namespace tutti::megatron {
namespace {

template <typename Modules>
struct ModuleName {
  std::string_view name;
  bool Modules::* member;
};

constexpr ModuleName<RecomputedModules> recomputed_names[] = {{"core_attn", &RecomputedModules::core_attn},
                                                              {"layernorm", &RecomputedModules::layernorm},
                                                              {"mla_up_proj", &RecomputedModules::mla_up_proj},
                                                              {"mlp", &RecomputedModules::mlp},
                                                              {"moe", &RecomputedModules::moe},
                                                              {"moe_act", &RecomputedModules::moe_act},
                                                              {"shared_experts", &RecomputedModules::shared_experts}};

constexpr ModuleName<GraphedModules> graphed_names[] = {{"attn", &GraphedModules::attn},
                                                        {"mamba", &GraphedModules::mamba},
                                                        {"mlp", &GraphedModules::mlp},
                                                        {"moe", &GraphedModules::moe},
                                                        {"moe_router", &GraphedModules::moe_router},
                                                        {"moe_preprocess", &GraphedModules::moe_preprocess}};

template <typename Modules>
std::optional<Modules> read_modules(std::string_view text, std::span<const ModuleName<Modules>> names) {
  Modules modules;
  const std::string spaced = replace_all(text, ",", " ");
  for (const std::string_view word : split_words(spaced)) {
    const auto found = std::ranges::find(names, word, &ModuleName<Modules>::name);
    if (found == names.end()) return std::nullopt;
    modules.*found->member = true;
  }
  return modules == Modules{} ? std::nullopt : std::optional(modules);
}

template <typename Modules>
std::string spell_chosen(const Modules& modules, std::span<const ModuleName<Modules>> names) {
  std::vector<std::string_view> chosen;
  for (const auto& [name, member] : names) {
    if (modules.*member) chosen.push_back(name);
  }
  return join(chosen, " ");
}

}  // namespace

std::optional<RecomputedModules> read_recomputed_modules(std::string_view text) {
  return read_modules<RecomputedModules>(text, recomputed_names);
}

std::optional<GraphedModules> read_graphed_modules(std::string_view text) {
  return trim(text) == "full" ? whole_layers : read_modules<GraphedModules>(text, graphed_names);
}

std::string spell_modules(const RecomputedModules& modules) {
  return spell_chosen<RecomputedModules>(modules, recomputed_names);
}

std::string spell_modules(const GraphedModules& modules) {
  return spell_chosen<GraphedModules>(modules, graphed_names);
}

}  // namespace tutti::megatron
