#pragma once

#include "modules/module.hpp"

namespace tutti {

struct TorchtitanOptions {
  bool compiled = true;
  bool compiled_loss = true;
  bool quantizes_experts = false;
  bool flash_attention = true;
  Count tp = 1;
  bool expert_parallel = false;  ///< A rank then routes only its own part of the sequence.
  bool async_tp = false;         ///< The dense linears' traffic is cut into their GEMMs.
  bool loss_parallel = true;
  Count loss_chunks = 0;  ///< 0 for the plain loss.
  op::ContextExchange context_exchange = op::ContextExchange::gathered_once;
};

/// A block or feature of the model that is not modelled under torchtitan, or an empty view.
std::string_view beyond_torchtitan(const Model& model);

ModuleTree torchtitan_modules(const Model& model, const TorchtitanOptions& options);

}  // namespace tutti
