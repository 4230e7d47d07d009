#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "modules/operators.hpp"

// A model as a code base implements it: PyTorch modules, whose leaves are operators.

namespace tutti {

struct Parameter {
  enum class Role : std::uint8_t { matrix, bias, other };  ///< A matrix is a GEMM's operand.
  /// The dimension that tensor parallelism divides.
  enum class Sharding : std::uint8_t { replicated, rows, columns };
  /// When each tensor-parallel rank finds only a part of a replicated parameter's gradient.
  enum class Partial : std::uint8_t { never, sequence_parallel, always };
  /// Parameters with the same tie are one.
  enum class Tie : std::uint8_t { none, embedding, head };

  std::string_view name;  ///< Within its module.
  Count rows = 0;
  Count columns = 0;  ///< 0 for a vector.
  Role role = Role::other;
  Sharding sharding = Sharding::replicated;
  Partial partial = Partial::never;
  Count experts = 0;  ///< Above 0: there is one such for each routed expert.
  Tie tie = Tie::none;
  bool added_later = false;  ///< A bias that the next operator adds, so that its gradient is ready before the weight's.
  int dimensions = columns > 0 ? 2 : 1;  ///< Without that of the experts.
  bool trained = true;
  bool has_gradient = true;  ///< A frozen one too, if it is a view of a trained buffer.
  bool is_adapter = false;

  Count elems() const { return rows * (columns > 0 ? columns : 1) * (experts > 0 ? experts : 1); }
};

/// A leaf's part in recomputation by module. Those that run again do so just before the backward of the next leaves
/// that drop something.
struct Recomputed {
  bool runs_again = false;
  bool drops_saved = false;  ///< All that it saves, or only its inputs if it does not run again itself.
  bool keeps_input = false;  ///< The hidden states, from which it runs again.
};

/// A leaf with a name is a module of one operator. One without is a function that its parent calls, and the parent
/// registers its parameters. A module with neither operator nor children does no work, but hooks see it.
struct Module {
  std::string_view name;
  std::optional<op::Operator> op;
  std::vector<Parameter> parameters;
  std::vector<Module> children;  ///< In the order of the forward pass.
  /// Names of children in the order of registration, separated by spaces. The others follow as they are called.
  std::string_view registered;
  Count buffer_elems = 0;

  bool per_expert = false;       ///< Its parameters are registered expert by expert, and not stacked.
  bool no_grad = false;          ///< It runs forward only.
  bool opaque_to_hooks = false;  ///< Hooks on modules take it for a leaf, since the data decides what runs inside.
  bool has_backward = true;      ///< Not if its output needs no gradient.
  bool input_needs_gradient = true;
  bool read_by_parent = false;  ///< Its parent touches its parameters before it calls it.
  bool takes_adapter = true;
  bool saves_mask = false;  ///< Dropout whose work is not counted, but at which recomputation stops.
  bool in_graph = false;    ///< A leaf that a CUDA graph captures, together with such neighbours in its layer.
  Recomputed recomputed;
  /// What messages call it, if the code base cannot split it so.
  std::string_view without_tp;
  std::string_view without_cp;

  bool trains() const { return std::ranges::any_of(parameters, &Parameter::trained); }
  bool has_gradients() const { return std::ranges::any_of(parameters, &Parameter::has_gradient); }
  Module& add(Module child) { return children.emplace_back(std::move(child)); }
};

/// What a pipeline can put on a stage: the embeddings, a decoder layer, or a step from there to the loss.
struct LayerModule {
  Module root;
  op::Extent input;
  bool fp32_input = false;
  bool is_decoder = false;  ///< Recomputation and sharding take decoder layers as their units.
  /// Of the modules around the whole model: those that are entered before this layer, and those left after it.
  int opens = 0;
  int closes = 0;
  bool recomputes_on_demand = false;  ///< Not as its backward begins, but when that first needs a saved tensor.
};

/// Equal layers are stored once, and the lists hold positions in `types`.
struct ModuleTree {
  std::string_view code_base;
  std::vector<LayerModule> types;  ///< The first is the embeddings.
  std::vector<std::uint16_t> decoder;
  std::vector<std::uint16_t> output;
  /// Recomputation ends as soon as the last saved tensor is back, as PyTorch's non-reentrant checkpointing does.
  bool recomputes_lazily = false;

  /// Of the layer at that place in the forward pass.
  std::uint16_t type_at(std::size_t place) const {
    return place == 0 ? 0 : place <= decoder.size() ? decoder[place - 1] : output[place - 1 - decoder.size()];
  }

  /// Calls `visit` with the type of each layer, in the order of the forward pass.
  void for_each_layer(auto&& visit) const {
    visit(std::uint16_t{0});
    for (const std::uint16_t type : decoder) visit(type);
    for (const std::uint16_t type : output) visit(type);
  }
};

/// Null unless the module is such an operator.
template <typename Operator, typename Node>
auto* operator_of(Node& module) {
  return module.op ? std::get_if<Operator>(&*module.op) : nullptr;
}

/// Calls `visit` with the module and each below it, in the order of the forward pass.
template <typename Node, typename Visit>
void for_each_module(Node& module, const Visit& visit) {
  visit(module);
  for (Node& child : module.children) for_each_module(child, visit);
}

}  // namespace tutti
