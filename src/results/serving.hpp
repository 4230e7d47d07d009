#pragma once

#include "cluster/presets.hpp"
#include "serving/search.hpp"

namespace tutti {

struct LoadResult {
  Job job;
  Cluster cluster;
  CacheRoom room;
  Count most_running = 0;  ///< In a replica: what the cache and the scheduler allow.
  LoadFigures figures;
};

struct ServingPlanResult {
  Job job;  ///< Any of the search, for its model and its load.
  Cluster cluster;
  Count gpus = 0;
  ServingLimits limits;
  ServingPlan plan;
  std::string predict_command;  ///< Without a server's own flags.
};

}  // namespace tutti
