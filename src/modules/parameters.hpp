#pragma once

#include <string>

#include "modules/module.hpp"

namespace tutti {

/// A parameter of a layer. Operators are counted in the order of the forward pass.
struct PlacedParameter {
  const Parameter* parameter = nullptr;
  const Module* leaf = nullptr;    ///< The operator that uses it.
  const Module* module = nullptr;  ///< The one that registers it.
  std::size_t op = 0;
  std::size_t first_op = 0;            ///< Of `module`, before which a forward hook runs.
  const Module* per_expert = nullptr;  ///< The module around it that is registered expert by expert, if any.
};

/// In the order of registration: a module's own, and then those of its children.
std::vector<PlacedParameter> list_parameters(const Module& root);

struct NamedParameter {
  std::string name;  ///< Such as layers.0.self_attn.q_proj.weight.
  Count elems = 0;
};

/// All of a model's, in the order of registration, and tied ones once.
std::vector<NamedParameter> named_parameters(const ModuleTree& tree);

}  // namespace tutti
