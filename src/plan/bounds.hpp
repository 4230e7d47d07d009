#pragma once

#include "parallel/training_loop.hpp"
#include "plan/layer_costs.hpp"

namespace tutti {

/// What no run of a job can beat. These only prune: every figure that `plan` gives is the simulator's.
struct Bounds {
  double step_time_s = 0;
  Count memory_bytes = 0;
  Count mean_memory_bytes = 0;  ///< Holds for every split of the layers.
};

Bounds lower_bounds(const Parallelization& parallelization, const LayerCosts& layers);

}  // namespace tutti
