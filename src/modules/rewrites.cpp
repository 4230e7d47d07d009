#include "modules/rewrites.hpp"

namespace tutti {

void use_fp8(ModuleTree& tree) {
  for (LayerModule& layer : tree.types) {
    for_each_module(layer.root, [](Module& module) {
      if (auto* linear = operator_of<op::Linear>(module)) linear->fp8 = linear->quantizable;
    });
  }
}

void capture_layers(ModuleTree& tree, bool experts) {
  for (LayerModule& layer : tree.types) {
    bool among_experts = false;
    for_each_module(layer.root, [&](Module& module) {
      among_experts = among_experts || operator_of<op::Dispatch>(module) != nullptr;
      module.in_graph = experts || !among_experts;
      among_experts = among_experts && operator_of<op::Combine>(module) == nullptr;
    });
  }
}

void fuse_loss(ModuleTree& tree) {
  std::vector<Module>& modules = tree.types[tree.output.back()].root.children;
  const op::Linear head = std::get<op::Linear>(*modules.front().op);
  modules.front().op = op::FusedLoss{head.in, head.out};
  modules.resize(1);
}

}  // namespace tutti
