#pragma once

#include <functional>

#include "cluster/cluster.hpp"
#include "results/replay.hpp"
#include "workload/workload.hpp"

namespace tutti {

class Transport;

struct ReplayOptions {
  Count steps = 5;
  Count warmups = 1;
  ComputeMode compute = ComputeMode::skip;
  bool setup = true;   ///< Also make the set-up phase's calls, once.
  bool check = false;  ///< Verify every element of every call, which the times then include.
  bool shrink = false;
  double scale = 1;
  bool timeline = false;  ///< Trace one more step, which is not timed.
  const Cluster* cluster = nullptr;
};

/// Throws InputError if the workload has a fault, or if its compute cannot be waited out as the options ask.
void require_replayable(const Workload& workload, const ReplayOptions& options);

/// Whether any call is posted or buffered, and so needs RankNeeds::posts.
bool posts_calls(const Workload& workload, const ReplayOptions& options);

/// Every rank calls this with the same replayable workload. The result is complete on rank 0. `so_far` is called after
/// each step, outside its time, with that rank's own figures.
ReplayResult replay(Transport& transport, const Workload& original, const ReplayOptions& options,
                    const std::function<void(const ReplayResult&)>& so_far = nullptr);

}  // namespace tutti
