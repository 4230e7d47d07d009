#pragma once

#include <string>

#include "modules/module.hpp"

namespace tutti {

using AdapterCast = op::AdapterInput::Cast;

/// Wraps each linear that `lora` targets as PEFT does: the linear, dropout, A and B. Under tensor parallelism the
/// factor on the linear's divided side is divided with it, and the other is replicated.
void add_adapters(Module& root, const Lora& lora, AdapterCast cast, bool is_decoder);

/// The names by which the tree's linears can be targeted, in the order of the forward pass and each once.
std::vector<std::string_view> lora_target_names(const ModuleTree& tree);

/// Those of `lora.targets` that name no linear of the tree.
std::vector<std::string> unmatched_targets(const ModuleTree& tree, const Lora& lora);

}  // namespace tutti
