#include "frameworks/common/plain_pytorch.hpp"

#include "base/fail.hpp"
#include "modules/rewrites.hpp"
#include "parallel/experts/dispatchers.hpp"

namespace tutti {

Implementation plain_implementation(const Job& job, TransformersOptions modules) {
  modules.compiled = job.fused_kernels;
  modules.flash_attention = job.flash_attention;
  modules.tp = job.layout.tp;
  Implementation implementation{transformers_modules(job.model, modules)};
  if (job.uses_fp8()) use_fp8(implementation.tree);
  implementation.options.dispatcher = job.layout.tp > 1 ? replicated_dispatcher() : all_to_all_dispatcher();
  return implementation;
}

void warn_of_wide_heads(const Job& job, Warnings& warnings) {
  job.model.for_each<AttentionBlock>([&](const AttentionBlock& block) {
    if (!job.flash_attention || block.head_dim <= op::widest_flash_head) return;
    warnings.add(
        fmt::format("flash attention takes heads up to {} wide, and the model has some of {}. SDPA's kernel for those "
                    "is not modelled, so the real step will be slower",
                    op::widest_flash_head, block.head_dim));
  });
}

void warn_of_module_order(const Model& model, Warnings& warnings) {
  if (module_order_is_recorded(model)) return;
  warnings.add(
      "no recorded run confirms the order of this model's modules, so tutti takes that of its kin in Transformers; "
      "another order would move the edges of buckets and prefetches");
}

OptimizerForm optimizer_form_of(const Options& settings, bool fused_by_default) {
  const std::optional<bool> fused = settings.toggle("fused");
  const std::optional<bool> foreach = settings.toggle("foreach");
  if (fused == true && foreach == true) fail("--set fused=true and --set foreach=true: AdamW takes only one of them");
  if (!fused && !foreach) return fused_by_default ? OptimizerForm::fused : OptimizerForm::foreach;
  if (fused == true) return OptimizerForm::fused;
  return foreach == true ? OptimizerForm::foreach : OptimizerForm::loop;
}

Optimizer torch_adam(DType dtype, OptimizerForm form, bool clips) {
  return {.form = form,
          .weight_dtype = dtype,
          .gradient_dtype = dtype,
          .state_dtype = dtype,
          .master_weights = false,
          .always_clips = clips,
          .zeroes_gradients = false};
}

}  // namespace tutti
