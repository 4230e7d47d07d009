#pragma once

#include "modules/module.hpp"

// Changes that any code base's tree can take.

namespace tutti {

/// The GEMMs of the decoder layers run in FP8 or NVFP4, but for those that are kept exact, such as the router's.
void use_fp8(ModuleTree& tree);

/// CUDA graphs capture every layer. Without `experts` they leave out all from a dispatch to its combine, whose sizes
/// the host must read.
void capture_layers(ModuleTree& tree, bool experts);

/// Makes one operator of the head and all that follows it in its layer.
void fuse_loss(ModuleTree& tree);

}  // namespace tutti
