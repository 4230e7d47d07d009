#include "frameworks/common/plain_pytorch.hpp"

#include "base/numbers.hpp"

namespace tutti {
namespace {

/// The passes are bound by memory, so a state of narrower elements costs what as many bytes of fp32 do.
AdamShare as_fp32_share(const TorchAdam& adam) {
  return {.elems = ceil_div(adam.bytes(), bytes_of(DType::fp32)),
          .tensors = adam.tensors,
          .weight_dtype = DType::fp32,
          .gradient_dtype = DType::fp32,
          .fused = adam.fused};
}

}  // namespace

LayerRules plain_layer_rules(const Job& job) {
  const ModuleLayout layout = job.model.module_layout;
  LayerRules rules;
  rules.stack = LayerRules::Stack::pytorch;
  rules.vocab = round_up(job.model.vocab, job.layout.tp);
  rules.separate_projections = layout != ModuleLayout::gpt2 && layout != ModuleLayout::phi3;
  rules.regather_inputs = false;
  rules.async_backward = false;
  rules.loss = LayerRules::Loss::gathered;
  return rules;
}

void TorchAdam::take_state(BlockBuilder& init) const {
  init.take(MemoryKind::weights, bytes());
  init.take(MemoryKind::optimizer, 2 * bytes());
}

void TorchAdam::emit_norm(BlockBuilder& block) const { emit_gradient_norm(block, as_fp32_share(*this)); }

void TorchAdam::emit_step(BlockBuilder& block) const {
  // Unfused, it holds the square roots of all second moments at once.
  const Count scratch = fused ? 0 : bytes();
  block.take(MemoryKind::buffers, scratch);
  emit_adam_step(block, as_fp32_share(*this));
  block.give_back(MemoryKind::buffers, scratch);
}

}  // namespace tutti
