#pragma once

#include <memory>
#include <optional>
#include <string>

#include "explain/findings.hpp"
#include "results/loaded_workload.hpp"

namespace tutti {

/// Where the time of a run's measured steps went, and why.
struct StepExplanation {
  std::string source;
  std::shared_ptr<const explain::MeasuredRun> run;
  std::optional<LoadedWorkload> job;
  std::optional<Cluster> cluster;
  std::optional<explain::ExpectedStep> expected;  ///< If there are both.
  explain::Findings findings;
};

}  // namespace tutti
