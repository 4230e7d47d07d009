#pragma once

#include "modules/module.hpp"

// A model's sizes, from the modules that Transformers builds for it.

namespace tutti {

struct ModelCounts {
  Count parameters = 0;
  Count active_parameters = 0;  ///< Without the experts that one token is not routed to.
  /// Forward and backward for one token, without recomputation: the numerator of MFU. It counts the GEMMs, of attention
  /// only what the mask leaves, and a recurrent state's update and reading.
  double flops_per_token = 0;
  Count trained_parameters = 0;
};

/// Of a tree that may have been rewritten: a frozen weight has no FLOPs for its gradient.
ModelCounts count_tree(const ModuleTree& tree, Count seq_len);

/// Throws InputError for a model so large that its bytes would overflow.
ModelCounts count_model(const Model& model, Count seq_len = 1);

inline Count parameter_count(const Model& model) { return count_model(model).parameters; }

}  // namespace tutti
