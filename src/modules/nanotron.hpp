#pragma once

#include "modules/module.hpp"

namespace tutti {

struct NanotronOptions {
  bool fused_norms = true;
  bool flash_attention = true;
  Count vocab = 0;  ///< Padded.
  /// A column-parallel linear is PyTorch's own after a separate collective, and not one function with its traffic.
  bool separate_collectives = false;
  bool keeps_last_logits = false;  ///< Those of the micro-batch before, as its measured peaks show.
};

/// What nanotron's dense models lack of this one, or an empty view.
std::string_view beyond_nanotron(const Model& model);

/// As nanotron builds a model that is not beyond it. The output is four layers, which may lie on different stages: the
/// final norm, the head, a cast of the logits and the loss.
ModuleTree nanotron_modules(const Model& model, const NanotronOptions& options);

}  // namespace tutti
