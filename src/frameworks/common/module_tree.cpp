#include "frameworks/common/module_tree.hpp"

#include <algorithm>

namespace tutti {
namespace {

std::string_view module_name_of(const Tensor& tensor) { return tensor.name.substr(0, tensor.name.rfind('.')); }

/// The modules that own the tensors, in the order of registration.
std::vector<Module> owning_modules(const std::vector<Tensor>& tensors, GradientOrder order) {
  std::vector<Module> modules;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (i == 0 || module_name_of(tensors[i]) != module_name_of(tensors[i - 1])) modules.push_back({.first = i});
    Module& module = modules.back();
    ++module.count;
    module.parts.push_back(tensors[i].part);
    // One operation, such as a norm, gives the weight's gradient first. Products give the last one used first.
    const Tensor& weight = tensors[module.first];
    const bool at_once = weight.columns == 0 || (order.linear_is_one_operation && weight.experts == 0);
    module.gradients.insert(at_once ? module.gradients.end() : module.gradients.begin(), i);
  }
  return modules;
}

class TreeWriter {
 public:
  explicit TreeWriter(const std::vector<Tensor>& tensors, GradientOrder order = {})
      : owners_(owning_modules(tensors, order)) {}

  std::vector<Module> owners_of(Part first, Part last) const {
    std::vector<Module> found;
    for (const Module& module : owners_) {
      if (module.parts.front() >= first && module.parts.front() <= last) found.push_back(module);
    }
    return found;
  }
  std::vector<Module> owners_of(Part part) const { return owners_of(part, part); }

  void enter(const Module& module = {}) { events_.push_back({true, module}); }
  void leave(const Module& module = {}) { events_.push_back({false, module}); }
  /// A module without children. By default it has no parameters either, as an activation or dropout.
  void call(const Module& module = {}) {
    enter(module);
    leave(module);
  }
  void call_owners(Part part) {
    for (const Module& module : owners_of(part)) call(module);
  }

  std::vector<ModuleEvent> release() { return std::move(events_); }

 private:
  std::vector<Module> owners_;
  std::vector<ModuleEvent> events_;
};

void write_attention_modules(TreeWriter& tree, const Model& model) {
  tree.enter();
  const std::vector<Module> projections = tree.owners_of(Part::query_down, Part::value);
  const std::vector<Module> norms = tree.owners_of(Part::qk_norm);
  // Qwen 3 normalises queries and keys as they come, and Gemma 3 after the values.
  const bool interleaved = !model.sandwich_norms && projections.size() > norms.size();
  for (std::size_t i = 0; i < projections.size(); ++i) {
    tree.call(projections[i]);
    if (interleaved && i < norms.size()) tree.call(norms[i]);
  }
  if (!interleaved) tree.call_owners(Part::qk_norm);
  tree.call_owners(Part::projection);
  if (model.module_layout == ModuleLayout::gpt2) tree.call();
  tree.leave();
}

/// The activation follows the first of the matrices.
void write_mlp_modules(TreeWriter& tree, const std::vector<Module>& matrices, bool dropout) {
  tree.enter();
  for (const Module& matrix : matrices) {
    tree.call(matrix);
    if (&matrix == &matrices.front()) tree.call();
  }
  if (dropout) tree.call();
  tree.leave();
}

/// DeepSpeed takes the expert blocks of Mixtral and Qwen as a whole, and puts no hooks inside.
void write_expert_block_as_one(TreeWriter& tree, GradientOrder order) {
  std::vector<Module> members = tree.owners_of(Part::shared_expert);
  constexpr std::size_t gated_mlp_matrices = 3;
  // Qwen 2 runs the shared expert first and its gate last.
  auto place = members.begin() + static_cast<std::ptrdiff_t>(std::min(members.size(), gated_mlp_matrices));
  for (const Part part : {Part::router, Part::experts_up}) {
    place = members.insert(place, tree.owners_of(part).front()) + 1;
  }
  Module block{.first = members.front().first, .is_leaf = true};
  for (const Module& member : members) {
    block.first = std::min(block.first, member.first);
    block.count += member.count;
    block.parts.insert(block.parts.end(), member.parts.begin(), member.parts.end());
    block.gradients.insert(block.gradients.begin(), member.gradients.begin(), member.gradients.end());
  }
  if (order.leaves_as_registered) std::ranges::sort(block.gradients);
  tree.call(block);
}

void write_deepseek_expert_modules(TreeWriter& tree) {
  tree.enter();
  tree.call_owners(Part::router);
  // One module holds both stacks of matrices, and calls its activation between them.
  Module experts = tree.owners_of(Part::experts_up).front();
  Module down{.parts = {Part::experts_down}, .entered_in_forward = false, .entered_in_backward = false};
  const auto second_half = experts.gradients.begin() + std::ssize(experts.gradients) / 2;
  down.gradients.assign(experts.gradients.begin(), second_half);
  experts.gradients.erase(experts.gradients.begin(), second_half);
  tree.enter(experts);
  tree.call();
  tree.call(down);
  tree.leave(experts);
  const std::vector<Module> shared = tree.owners_of(Part::shared_expert);
  if (!shared.empty()) write_mlp_modules(tree, shared, false);
  tree.leave();
}

/// Gemma 3 calls its rotary module once for windowed layers and once for the others.
int rotary_calls(const Model& model) {
  if (model.positions > 0) return 0;
  if (!model.sandwich_norms || !model.qk_norm) return 1;
  for (Count layer = 1; layer < model.layers; ++layer) {
    if (attention_window(model, layer) != attention_window(model, 0)) return 2;
  }
  return 1;
}

}  // namespace

std::vector<ModuleEvent> input_modules(const Model& model, const std::vector<Tensor>& tensors) {
  TreeWriter tree(tensors);
  tree.enter();  // The model with its head.
  tree.enter();  // The model without it.
  for (Module table : tree.owners_of(Part::embedding, Part::position_embedding)) {
    table.left_in_backward = false;
    tree.call(table);
  }
  if (model.module_layout == ModuleLayout::gpt2) tree.call();
  for (int left = rotary_calls(model); left > 0; --left) tree.call({.entered_in_backward = false});
  return tree.release();
}

std::vector<ModuleEvent> layer_modules(const Model& model, const std::vector<Tensor>& tensors, GradientOrder order) {
  // GPT-2's projections do not go through torch.nn.functional.linear.
  if (model.module_layout == ModuleLayout::gpt2) order.linear_is_one_operation = false;
  TreeWriter tree(tensors, order);
  const auto residual_dropout = [&] {
    if (model.module_layout == ModuleLayout::phi3) tree.call({.saves_tensors = false});
  };
  tree.enter();
  tree.call_owners(Part::attention_norm);
  write_attention_modules(tree, model);
  residual_dropout();
  tree.call_owners(Part::attention_output_norm);
  tree.call_owners(Part::mlp_norm);
  if (tree.owners_of(Part::router).empty()) {
    write_mlp_modules(tree, tree.owners_of(Part::gate, Part::down), model.module_layout == ModuleLayout::gpt2);
  } else if (model.latent_attention()) {
    write_deepseek_expert_modules(tree);
  } else {
    write_expert_block_as_one(tree, order);
  }
  residual_dropout();
  tree.call_owners(Part::mlp_output_norm);
  tree.leave();
  return tree.release();
}

std::vector<ModuleEvent> output_modules(const std::vector<Tensor>& tensors) {
  TreeWriter tree(tensors);
  tree.call_owners(Part::final_norm);
  tree.leave();
  const std::vector<Module> heads = tree.owners_of(Part::head);
  tree.call(heads.empty() ? Module{.parts = {Part::head}} : heads.front());
  tree.leave();
  return tree.release();
}

bool module_order_is_recorded(const Model& model) {
  if (model.module_layout == ModuleLayout::gpt2) {
    return model.qkv_bias && model.bias && model.mlp_bias && !model.gated_mlp && model.norm == Norm::layer &&
           model.positions > 0 && model.experts == 0 && !model.latent_attention() && !model.qk_norm &&
           !model.sandwich_norms;
  }
  return model.gated_mlp && model.norm == Norm::rms && model.positions == 0 && !model.bias && !model.mlp_bias;
}

}  // namespace tutti
