#pragma once

#include "modules/module.hpp"

namespace tutti {

struct MegatronOptions {
  bool transformer_engine = true;  ///< Otherwise Megatron's own modules, with Apex's norms.
  bool flash_attention = true;
  bool dropout = false;
  Count vocab = 0;  ///< Padded.
  op::Loss::Kernel loss = op::Loss::Kernel::sharded;
  op::ContextExchange context_exchange = op::ContextExchange::ring;
  op::Route::Loss router_loss = op::Route::Loss::none;
  bool grouped_gemm = true;  ///< Otherwise each expert is an MLP of its own.

  bool operator==(const MegatronOptions&) const = default;
};

/// As Megatron Core builds the model.
ModuleTree megatron_modules(const Model& model, const MegatronOptions& options);

}  // namespace tutti
