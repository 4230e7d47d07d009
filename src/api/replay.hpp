#pragma once

#include "api/on_ranks.hpp"
#include "measure/replay/replay.hpp"

namespace tutti::api {

struct ReplayRequest {
  LoadedWorkload input;
  ReplayOptions options;  ///< Without their cluster, which is the next.
  std::optional<Cluster> cluster;
  RunningOptions running;
  std::optional<std::string> timeline_path;  ///< Of a Perfetto trace to write.
};

const OptionGroups& replay_options();
ReplayRequest read_replay(const Options& given, Warnings& warnings);

RanksOutcome<ReplayOfInput> replay(ReplayRequest request, Context& context, const RanksCaller<ReplayOfInput>& caller);

}  // namespace tutti::api
