#pragma once

#include <vector>

#include "cluster/cost.hpp"
#include "workload/workload.hpp"

namespace tutti {

struct StepKernel {
  std::string_view label;
  Kernel kernel;
  double runs = 0;  ///< In a step, as the mean over the programs.
};

/// One for each operation of a step that is a kernel, so a shape may recur.
std::vector<StepKernel> step_kernels(const Workload& workload);

/// The share of a step's kernel time, the optimizer's included, that comes from the cluster's timed kernels.
double timed_share(const Workload& workload, const CostModel& costs);

}  // namespace tutti
