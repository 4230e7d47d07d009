#include "modules/rewrites.hpp"

namespace tutti {

void use_fp8(ModuleTree& tree) {
  for (LayerModule& layer : tree.types) {
    for_each_module(layer.root, [](Module& module) {
      if (auto* linear = operator_of<op::Linear>(module)) linear->fp8 = linear->quantizable;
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
