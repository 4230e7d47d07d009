#include "modules/rewrites.hpp"

namespace tutti {

void use_fp8(ModuleTree& tree) {
  for (LayerModule& layer : tree.types) {
    for_each_module(layer.root, [](Module& module) {
      if (auto* linear = module.op ? std::get_if<op::Linear>(&*module.op) : nullptr) linear->fp8 = linear->quantizable;
    });
  }
}

}  // namespace tutti
