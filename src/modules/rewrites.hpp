#pragma once

#include "modules/module.hpp"

// Changes that any code base's tree can take.

namespace tutti {

/// The GEMMs of the decoder layers run in FP8, but for those that are kept exact, such as the router's.
void use_fp8(ModuleTree& tree);

/// Makes one operator of the head and all that follows it in its layer.
void fuse_loss(ModuleTree& tree);

}  // namespace tutti
