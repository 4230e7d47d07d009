#include "frameworks/common/plain_pytorch.hpp"

#include <fmt/core.h>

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

std::optional<OptimizerForm> read_optimizer_form(OptionReader& in) {
  const std::optional<bool> fused = in.toggle({"fused", "", "AdamW's fused implementation"});
  const std::optional<bool> foreach =
      in.toggle({"foreach", "", "false: AdamW goes tensor by tensor, as it does by default on a CPU"});
  if (fused == true && foreach == true)
    in.note("--set fused=true and --set foreach=true: AdamW takes only one of them");
  if (!fused && !foreach) return std::nullopt;
  if (fused == true) return OptimizerForm::fused;
  return foreach == true ? OptimizerForm::foreach : OptimizerForm::loop;
}

std::optional<double> read_clip_grad_norm(OptionReader& in) {
  return in.number({"clip_grad_norm", "X", "Above 0: the gradients' norm is computed and clipped"});
}

std::optional<DType> read_gradient_dtype(OptionReader& in, const OptionSpec& spec) {
  const std::optional<DType> dtype = in.dtype(spec);
  if (dtype && dtype != DType::fp32 && dtype != DType::bf16 && dtype != DType::fp16) {
    in.refuse(spec.name, "must be fp32, bf16 or fp16");
  }
  return dtype;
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
