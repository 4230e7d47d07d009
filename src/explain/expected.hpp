#pragma once

#include "cluster/cluster.hpp"
#include "explain/measured_run.hpp"
#include "predict/breakdown.hpp"

namespace tutti::explain {

/// Sets what the run's GEMMs should take by their shapes, and its calls by their sizes and members.
void set_expected_times(MeasuredRun& run, const Cluster& cluster, Warnings& warnings);

/// What `predict` gives for the job, as the mean over the stages that were measured.
struct ExpectedStep {
  double seconds = 0;
  NamedTimeSplit time;
  std::array<double, kernel_kind_names.size()> kind_s{};
};

/// Throws InputError if the run has a stage that the job lacks.
ExpectedStep expected_step(const MeasuredRun& run, const Workload& job, const Cluster& cluster);

}  // namespace tutti::explain
