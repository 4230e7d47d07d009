#pragma once

#include "base/numbers.hpp"
#include "results/loaded_workload.hpp"

namespace tutti {

/// Some ranks of a workload. Their calls are walked only as they are printed, since all ranks' may not fit in memory.
struct CallListing {
  LoadedWorkload input;
  std::vector<RankRange> ranks;
  bool every_call = false;  ///< And otherwise their totals.
  bool checked = false;     ///< The check was asked for, and passed.
};

/// The order of each pipeline stage's passes.
struct ScheduleListing {
  LoadedWorkload input;
  ActionTable actions;
};

}  // namespace tutti
