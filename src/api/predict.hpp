#pragma once

#include <variant>

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "api/predict_tables.hpp"
#include "api/serving.hpp"
#include "results/prediction.hpp"

namespace tutti::api {

struct Timeline {
  std::string path;  ///< Of a Perfetto trace to write. Empty for none.
  Detail detail = Detail::blocks;
};

struct StepRequest {
  LoadedWorkload input;
  Cluster cluster;
  Timeline timeline;
  Budget budget;
};

using PredictRequest = std::variant<StepRequest, RunTable, CollectiveTable, KernelTable, LoadRequest>;
using PredictOutcome = std::variant<PredictResult, RunRows, CollectiveRows, KernelRows, LoadResult>;

const OptionGroups& predict_options();
PredictRequest read_predict(const Options& given, Warnings& warnings);

PredictResult predict(StepRequest request, Context& context);
PredictOutcome predict(PredictRequest request, Context& context);

}  // namespace tutti::api
