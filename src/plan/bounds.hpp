#pragma once

#include "parallel/training_loop.hpp"
#include "plan/layer_costs.hpp"

namespace tutti {

/// What no run of a job can beat. These only prune: every figure that `plan` gives is the simulator's.
struct Bounds {
  double step_time_s = 0;
  Count memory_bytes = 0;
};

Bounds lower_bounds(const Parallelization& parallelization, const LayerCosts& layers);

/// A step time that no split of the layers beats in which each stage takes at most `bytes`. Infinite if there is none.
double least_time_within_s(const Parallelization& parallelization, const LayerCosts& layers, double bytes);

}  // namespace tutti
