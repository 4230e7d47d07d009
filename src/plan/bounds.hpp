#pragma once

#include "plan/sections.hpp"

namespace tutti {

/// What no schedule of a job can beat. These only prune: every figure that `plan` gives is the simulator's.
struct Bounds {
  double step_time_s = 0;
  Count memory_bytes = 0;
  Count mean_memory_bytes = 0;  ///< Holds for every split of the layers.
};

Bounds lower_bounds(const Job& job, const SectionCosts& sections);

}  // namespace tutti
