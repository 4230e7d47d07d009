#include "modules/parameters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace tutti {
namespace {

std::size_t count_operators(const Module& root) {
  std::size_t count = 0;
  for_each_module(root, [&](const Module& module) { count += module.op ? 1 : 0; });
  return count;
}

/// npos if the list lacks the word.
std::size_t place_in(std::string_view list, std::string_view word) {
  for (std::size_t at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return at;
  }
  return std::string_view::npos;
}

void list_below(const Module& module, std::size_t first_op, const Module* per_expert,
                std::vector<PlacedParameter>& all) {
  struct Child {
    std::size_t place;
    std::size_t first_op;
    const Module* module;
  };
  if (module.per_expert) per_expert = &module;
  const auto add = [&](const Module& leaf, std::size_t op) {
    for (const Parameter& parameter : leaf.parameters) {
      all.push_back({&parameter, &leaf, &module, op, first_op, per_expert});
    }
  };
  add(module, first_op);
  std::vector<Child> children;
  std::size_t op = first_op;
  for (const Module& child : module.children) {
    if (child.name.empty()) {
      add(child, op);
    } else if (!child.parameters.empty() || !child.children.empty()) {
      const Child listed{place_in(module.registered, child.name), op, &child};
      children.insert(std::ranges::upper_bound(children, listed.place, {}, &Child::place), listed);
    }
    op += count_operators(child);
  }
  for (const Child& child : children) list_below(*child.module, child.first_op, per_expert, all);
}

/// The names from below `root` down to `wanted`, each with a dot after it.
std::optional<std::string> path_to(const Module& root, const Module* wanted) {
  if (&root == wanted) return "";
  for (const Module& child : root.children) {
    if (const auto path = path_to(child, wanted)) return fmt::format("{}.{}", child.name, *path);
  }
  return std::nullopt;
}

}  // namespace

std::vector<PlacedParameter> list_parameters(const Module& root) {
  std::vector<PlacedParameter> all;
  list_below(root, 0, nullptr, all);
  return all;
}

std::vector<NamedParameter> named_parameters(const ModuleTree& tree) {
  std::vector<NamedParameter> all;
  std::set<Parameter::Tie> ties;
  Count layers = 0;
  tree.for_each_layer([&](std::uint16_t type) {
    const LayerModule& layer = tree.types[type];
    const std::string prefix = layer.is_decoder ? fmt::format("layers.{}.", layers++) : "";
    for (const PlacedParameter& placed : list_parameters(layer.root)) {
      const Parameter& parameter = *placed.parameter;
      if (parameter.tie != Parameter::Tie::none && !ties.insert(parameter.tie).second) continue;
      all.push_back(
          {fmt::format("{}{}{}", prefix, *path_to(layer.root, placed.module), parameter.name), parameter.elems()});
    }
  });
  return all;
}

}  // namespace tutti
