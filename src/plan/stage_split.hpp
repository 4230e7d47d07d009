#pragma once

#include <optional>
#include <span>
#include <vector>

#include "job/layer_split.hpp"
#include "plan/layer_costs.hpp"

namespace tutti {

/// The layers of each chunk that make the slowest stage fastest, with stage s holding at most most_layers[s] if that
/// is given. It is the even split unless another beats it. Nothing if the limits leave no room for the layers.
std::optional<std::vector<Count>> balanced_split(const LayerCosts& costs, const LayerRuns& runs,
                                                 const Pipeline& pipeline, std::span<const Count> most_layers = {});

/// The balanced split among those that fit in memory, or, if none does, the one that comes nearest.
/// Throws InputError if the framework splits the layers itself.
std::vector<Count> best_split(Job job, const Cluster& cluster);

}  // namespace tutti
