#pragma once

#include "parallel/experts/deepep.hpp"

// A serving engine's ways to its fused experts, over LayerGroups::ep.

namespace tutti {

/// Every rank gathers the others' tokens with their routing, and a reduce-scatter sums the outputs.
std::shared_ptr<const ExpertDispatcher> gathering_dispatcher();

/// DeepEP. A step of decodes alone takes its low-latency kernels, which send a copy of a token straight to each of its
/// experts.
std::shared_ptr<const ExpertDispatcher> serving_deepep_dispatcher(const DeepEpOptions& options);

}  // namespace tutti
