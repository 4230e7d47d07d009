#pragma once

#include "api/on_ranks.hpp"
#include "measure/bench/bench.hpp"

namespace tutti::api {

struct BenchRequest {
  BenchPlan plan;  ///< Without its cluster, which is the next.
  std::optional<Cluster> cluster;
  RunningOptions running;
  std::optional<double> min_busbw_gbs;
};

const OptionGroups& bench_options();
/// Also takes nccl-tests' environment variables. Refuses options that contradict each other or would have no effect,
/// but only warns of those that scripts pass to every operation alike.
BenchRequest read_bench(const Options& given, Warnings& warnings);

RanksOutcome<BenchResult> bench(BenchRequest request, Context& context, const RanksCaller<BenchResult>& caller);

}  // namespace tutti::api
