#pragma once

#include "modules/module.hpp"

namespace tutti {

struct TransformersOptions {
  bool compiled = true;  ///< By torch.compile. Otherwise it runs eagerly.
  bool flash_attention = true;
  /// As torchtitan rewrites Llama 4: each token goes only to its own experts, and attention skips what a chunk hides.
  bool torchtitan = false;
  /// Beside a fused loss kernel, the logits are still copied to fp32, by the model's own code or by Accelerate.
  bool upcasts_logits = true;
  // For DTensor's parallelism.
  Count tp = 1;
  bool loss_parallel = false;
  op::ContextExchange context_exchange = op::ContextExchange::gathered_ring;
};

/// As Transformers 5.17 builds the model for Model::module_layout.
ModuleTree transformers_modules(const Model& model, const TransformersOptions& options);

/// Whether recorded runs confirm the order of such modules: those of GPT-2, and of Llama and its near kin.
bool module_order_is_recorded(const Model& model);

}  // namespace tutti
