#include "modules/freezing.hpp"

#include <map>
#include <tuple>

namespace tutti {
namespace {

/// Follows the forward pass through a layer, and marks where autograd records it.
class GradientFlow {
 public:
  explicit GradientFlow(bool input_needs_gradient) : any_(input_needs_gradient), last_(any_), shared_input_(any_) {}

  bool reaches_output() const { return any_; }

  void mark(Module& module) {
    if (module.no_grad || !module.has_backward) return;
    const Module& first = module.name.empty() || module.children.empty() ? module : module.children.front();
    const auto* linear = operator_of<op::Linear>(first);
    if (linear != nullptr && (&first == &module || first.name == "base_layer")) {
      mark_linear(module, *linear);
    } else if (module.children.empty()) {
      module.input_needs_gradient = input_of(module);
      end(module, module.input_needs_gradient || module.has_gradients());
    } else {
      module.input_needs_gradient = any_;
      last_ = any_;
      for (Module& child : module.children) mark(child);
      end(module, any_ || module.has_gradients());
    }
  }

 private:
  /// Linears that share an input are branches, and so are the norms and the activation after each.
  bool input_of(const Module& leaf) const {
    if (leaf.name == "q_norm") return queries_.value_or(any_);
    if (leaf.name == "k_norm") return keys_.value_or(any_);
    return leaf.op ? any_ : last_;
  }

  /// With or without an adapter around it.
  void mark_linear(Module& module, const op::Linear& op) {
    if (op.input != op::Linear::Input::shared) shared_input_ = any_;
    module.input_needs_gradient = shared_input_;
    bool adapted = false;
    for (Module& part : module.children) {
      part.input_needs_gradient = shared_input_ || adapted;
      adapted = adapted || part.has_gradients();
      part.has_backward = shared_input_ || adapted;
    }
    end(module, shared_input_ || adapted || module.has_gradients());
    if (module.name == "q_proj") queries_ = last_;
    if (module.name == "k_proj") keys_ = last_;
  }

  void end(Module& module, bool needs_gradient) {
    module.has_backward = last_ = needs_gradient;
    any_ = any_ || needs_gradient;
  }

  bool any_;   ///< Whether any tensor so far needs a gradient.
  bool last_;  ///< Whether the last module's output does.
  bool shared_input_;
  std::optional<bool> queries_;
  std::optional<bool> keys_;
};

class Freezer {
 public:
  Freezer(const ModuleTree& whole, const Finetuning& finetuning, const FreezingOptions& options)
      : whole_(whole), finetuning_(finetuning), options_(options) {}

  ModuleTree run() && {
    const TrainedParts& parts = finetuning_.trainable;
    const Count layers = std::ssize(whole_.decoder);
    add(0, false);
    for (Count layer = 0; layer < layers; ++layer) {
      tree_.decoder.push_back(
          add(whole_.decoder[layer], layer < parts.first_layers || layer >= layers - parts.last_layers));
    }
    for (const std::uint16_t type : whole_.output) tree_.output.push_back(add(type, false));
    if (finetuning_.has_adapters()) {
      constexpr int peft_wrappers = 2;
      tree_.types.front().opens += peft_wrappers;
      tree_.types.back().closes += peft_wrappers;
    }
    return std::move(tree_);
  }

 private:
  std::uint16_t add(std::uint16_t type, bool trained_in_full) {
    const auto [known, is_new] = known_.try_emplace({type, trained_in_full, flowing_});
    auto& [index, reaches_output] = known->second;
    if (is_new) {
      index = static_cast<std::uint16_t>(tree_.types.size());
      LayerModule& layer = tree_.types.emplace_back(whole_.types[type]);
      if (!trained_in_full) freeze_layer(layer);
      GradientFlow flow(flowing_);
      flow.mark(layer.root);
      reaches_output = flow.reaches_output();
    }
    flowing_ = reaches_output;
    return index;
  }

  void freeze_layer(LayerModule& layer) const {
    for_each_module(layer.root, [&](Module& module) {
      const bool is_end = !module.parameters.empty() && module.parameters.front().tie != Parameter::Tie::none;
      for (Parameter& parameter : module.parameters) parameter.trained = false;
      if (is_end) train_end(module);
      auto* linear = operator_of<op::Linear>(module);
      if (linear != nullptr && layer.is_decoder && (linear->quantizable || linear->experts > 0))
        linear->quantization = finetuning_.quantization;
    });
    if (finetuning_.has_adapters()) add_adapters(layer.root, finetuning_.lora, options_.adapter_cast, layer.is_decoder);
    const TrainedParts& parts = finetuning_.trainable;
    const bool in_trained_buffer =
        options_.flat_units && (layer.is_decoder ? finetuning_.has_adapters() : parts.embedding || parts.head);
    for_each_module(layer.root, [&](Module& module) {
      const auto* linear = operator_of<op::Linear>(module);
      const bool is_packed = linear != nullptr && linear->quantization != Quantization::none;
      for (Parameter& each : module.parameters) each.has_gradient = each.trained || (in_trained_buffer && !is_packed);
    });
  }

  /// The embedding or the head. PEFT's modules_to_save trains an untied copy, and keeps the original.
  void train_end(Module& module) const {
    const TrainedParts& parts = finetuning_.trainable;
    const bool is_named = operator_of<op::Embedding>(module) != nullptr ? parts.embedding : parts.head;
    if (!finetuning_.has_adapters()) {
      for (Parameter& parameter : module.parameters) {
        const bool is_tied = parameter.tie == Parameter::Tie::embedding && has_tied_head();
        parameter.trained = is_named || (is_tied && (parts.embedding || parts.head));
      }
    } else if (is_named) {
      const std::vector<Parameter> originals = module.parameters;
      for (Parameter& original : module.parameters) original.role = Parameter::Role::other;
      for (Parameter copy : originals) {
        copy.tie = Parameter::Tie::none;
        copy.trained = true;
        module.parameters.push_back(copy);
      }
    }
  }

  bool has_tied_head() const {
    const Module& head = whole_.types[whole_.output.back()].root.children.front();
    return !head.parameters.empty() && head.parameters.front().tie == Parameter::Tie::embedding;
  }

  const ModuleTree& whole_;
  const Finetuning& finetuning_;
  const FreezingOptions& options_;
  ModuleTree tree_{.code_base = whole_.code_base, .recomputes_lazily = whole_.recomputes_lazily};
  bool flowing_ = options_.embedding_needs_gradient;
  std::map<std::tuple<std::uint16_t, bool, bool>, std::pair<std::uint16_t, bool>> known_;
};

}  // namespace

void freeze(ModuleTree& tree, const Finetuning& finetuning, const FreezingOptions& options) {
  tree = Freezer(tree, finetuning, options).run();
}

}  // namespace tutti
