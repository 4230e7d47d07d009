#include "frameworks/common/plain_pytorch.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace tutti {
namespace {

/// The passes are bound by memory, so a state of narrower elements costs what as many bytes of fp32 do.
AdamShare as_fp32_share(const TorchAdam& adam) {
  return {.elems = ceil_div(adam.bytes(), bytes_of(DType::fp32)),
          .tensors = adam.tensors,
          .weight_dtype = DType::fp32,
          .gradient_dtype = DType::fp32,
          .fused = adam.form == AdamForm::fused,
          .multi_tensor = adam.form != AdamForm::loop,
          .always_clips = adam.clips,
          .zeroes_gradients = false};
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

AdamForm adam_form_of(const Options& settings, bool fused_by_default) {
  const std::optional<bool> fused = settings.toggle("fused");
  const std::optional<bool> foreach = settings.toggle("foreach");
  if (fused == true && foreach == true) fail("--set fused=true and --set foreach=true: AdamW takes only one of them");
  if (!fused && !foreach) return fused_by_default ? AdamForm::fused : AdamForm::foreach;
  if (fused == true) return AdamForm::fused;
  return foreach == true ? AdamForm::foreach : AdamForm::loop;
}

void TorchAdam::take_state(BlockBuilder& init) const {
  init.allocate(MemoryKind::weights, bytes());
  init.allocate(MemoryKind::optimizer, 2 * bytes());
}

void TorchAdam::emit_norm(BlockBuilder& block) const { emit_gradient_norm(block, as_fp32_share(*this)); }

void TorchAdam::emit_step(BlockBuilder& block) const {
  // Unfused, it holds the square roots of all second moments at once, or one tensor's before and after scaling.
  Count scratch = form == AdamForm::foreach ? bytes() : 0;
  if (form == AdamForm::loop) {
    scratch = 2 * largest_elems * bytes_of(dtype);
    // An operation on DTensors is dispatched, then looked up for its sharding, and dispatched again on the local
    // shards.
    block.compute("optimizer loop", HostOperations{tensors * unfused_adam_passes * (dtensors ? 3 : 1)});
  }
  block.allocate(MemoryKind::buffers, scratch);
  emit_adam_step(block, as_fp32_share(*this));
  block.free(MemoryKind::buffers, scratch);
}

}  // namespace tutti
