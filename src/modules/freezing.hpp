#pragma once

#include "modules/lora.hpp"

namespace tutti {

/// What a framework makes of frozen weights.
struct FreezingOptions {
  AdapterCast adapter_cast = AdapterCast::none;
  bool embedding_needs_gradient = false;  ///< Its output, as checkpointing arranges.
  /// A decoder layer's parameters are views of one buffer, and so are all the others. If one of a buffer's is trained,
  /// autograd finds the gradients of all.
  bool flat_units = false;
};

/// Freezes all but what `finetuning` trains, quantises the frozen layers' matrices and adds the adapters. Modules learn
/// whether their input and their output need a gradient, so the first layers that train anything become types of their
/// own.
void freeze(ModuleTree& tree, const Finetuning& finetuning, const FreezingOptions& options);

}  // namespace tutti
