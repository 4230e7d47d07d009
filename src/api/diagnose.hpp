#pragma once

#include "api/on_ranks.hpp"
#include "measure/diagnose/diagnose.hpp"

namespace tutti::api {

struct DiagnoseRequest {
  DiagnoseOptions tests;  ///< Without their cluster, which is the next.
  std::optional<Cluster> cluster;
  RunningOptions running;
  std::vector<std::string> paths;  ///< Of logs to read, in place of running tests.
};

const OptionGroups& diagnose_options();
DiagnoseRequest read_diagnose(const Options& given, Warnings& warnings);

RanksOutcome<DiagnoseResult> diagnose(DiagnoseRequest request, Context& context,
                                      const RanksCaller<DiagnoseResult>& caller);

}  // namespace tutti::api
