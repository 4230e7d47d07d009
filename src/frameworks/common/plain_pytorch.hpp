#pragma once

#include "base/option_reader.hpp"
#include "base/warnings.hpp"
#include "lowering/lowering.hpp"
#include "modules/transformers.hpp"
#include "parallel/optimizer.hpp"

// What frameworks share that wrap an ordinary PyTorch model, as Transformers writes it.

namespace tutti {

/// `modules` holds the choices that the job itself does not make.
Implementation plain_implementation(const Job& job, TransformersOptions modules = {});

/// SDPA takes a slower kernel for heads that flash attention cannot.
void warn_of_wide_heads(const Job& job, Warnings& warnings);

/// For frameworks whose traffic follows the order in which modules run.
void warn_of_module_order(const Model& model, Warnings& warnings);

/// From the settings `fused` and `foreach`, by PyTorch's rule: once either is given, the other is false unless given.
std::optional<OptimizerForm> read_optimizer_form(OptionReader& in);

/// The setting `clip_grad_norm`.
std::optional<double> read_clip_grad_norm(OptionReader& in);

/// A setting that names the type of gradients: fp32, bf16 or fp16.
std::optional<DType> read_gradient_dtype(OptionReader& in, const OptionSpec& spec);

/// torch.optim.AdamW, which keeps no master copy: gradients and both moments have the type of the weights.
/// clip_grad_norm_ scales the gradients in every step, if only by 1.
Optimizer torch_adam(DType dtype, OptimizerForm form, bool clips);

}  // namespace tutti
