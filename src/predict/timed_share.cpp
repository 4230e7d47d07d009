#include "predict/timed_share.hpp"

#include "workload/flat.hpp"

namespace tutti {

std::vector<StepKernel> step_kernels(const Workload& workload) {
  const double share = 1 / static_cast<double>(workload.programs.size());
  std::vector<double> runs(workload.blocks.size());
  for (const Program& program : workload.programs) {
    const std::vector<Count> own = run_counts(workload, program.step);
    for (std::size_t id = 0; id < own.size(); ++id) runs[id] += share * static_cast<double>(own[id]);
  }
  std::vector<StepKernel> kernels;
  for (std::size_t id = 0; id < runs.size(); ++id) {
    if (runs[id] == 0) continue;
    for (const Op& op : workload.blocks[id].ops) {
      if (const auto* kernel = std::get_if<Kernel>(&op.action)) kernels.push_back({op.label, *kernel, runs[id]});
    }
  }
  return kernels;
}

double timed_share(const Workload& workload, const CostModel& costs) {
  double timed_s = 0;
  double all_s = 0;
  for (const StepKernel& each : step_kernels(workload)) {
    const double seconds = each.runs * costs.kernel(each.kernel).device_s;
    all_s += seconds;
    if (costs.is_timed(each.kernel)) timed_s += seconds;
  }
  return all_s > 0 ? timed_s / all_s : 0;
}

}  // namespace tutti
