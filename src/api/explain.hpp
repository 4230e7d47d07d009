#pragma once

#include <variant>

#include "api/context.hpp"
#include "api/explain/run_files.hpp"
#include "api/option_groups.hpp"
#include "cluster/cluster.hpp"
#include "results/loaded_workload.hpp"
#include "results/log_explanation.hpp"
#include "results/step_explanation.hpp"

namespace tutti::api {

struct ExplainRequest {
  RunFiles files;
  ImportOptions lacking;  ///< What the user supplies where the files do not say, such as the number of ranks.
  std::optional<LoadedWorkload> job;
  std::optional<Cluster> cluster;
  TrainingLog log;  ///< Logs are read with the request, since they may hold the job.
  std::optional<Hang> hang;
};

/// One alternative for each kind of evidence, each with its own `report_of`.
using Explanation = std::variant<StepExplanation, LogExplanation>;

const OptionGroups& explain_options();
ExplainRequest read_explain(const Options& given, Warnings& warnings);

Explanation explain(ExplainRequest request, Context& context);

}  // namespace tutti::api
