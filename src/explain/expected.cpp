#include "explain/expected.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "predict/compute_kinds.hpp"
#include "predict/placement.hpp"

namespace tutti::explain {
namespace {

void set_expected_gemms(MeasuredRun& run, const CostModel& costs, Warnings& warnings) {
  const Cluster& cluster = costs.cluster();
  const bool on_cpu = run.source == MeasuredRun::Source::cpu_profile;
  if (on_cpu != cluster.host_is_device) {
    return warnings.add(fmt::format("the traces have {}, so their GEMMs are not compared with the cluster's {}",
                                    on_cpu ? "no GPU's kernels" : "a GPU's kernels", cluster.device.name));
  }
  if (!on_cpu && !run.device_name.empty() &&
      !contains(letters_only(replace_all(run.device_name, " ", "")), lower(text_before(cluster.device.name, "-"))))
    warnings.add(
        fmt::format("the traces are of an {:.60}, but the cluster has the {}", run.device_name, cluster.device.name));
  if (run.gemms.empty())
    warnings.add("the traces give no GEMM's shape to compare with the cluster; profile with record_shapes=True");
  for (KernelTotal& gemm : run.gemms) {
    try {
      gemm.expected_s = gemm.runs * costs.kernel(gemm.shape).device_s;
      if (!on_cpu && gemm.shape.dtype == DType::fp32 && 2 * gemm.seconds < gemm.expected_s)
        warnings.add("GEMMs in fp32 are expected without TF32, which these seem to use");
    } catch (const InputError& error) {
      warnings.add(fmt::format("some GEMMs are not compared with the cluster: {}", error.what()));
    }
  }
}

/// Two workers that the cluster has in one node and the traces on two hosts, if there are such.
std::optional<std::pair<const Worker*, const Worker*>> split_node(const MeasuredRun& run, const Cluster& cluster) {
  const auto pair = std::ranges::adjacent_find(run.workers, [&](const Worker& one, const Worker& next) {
    return one.rank / cluster.gpus_per_node == next.rank / cluster.gpus_per_node && !one.host.empty() &&
           !next.host.empty() && one.host != next.host;
  });
  return pair == run.workers.end() ? std::nullopt : std::optional(std::pair(&pair[0], &pair[1]));
}

void set_expected_calls(MeasuredRun& run, const CostModel& costs, const Workload& ranks, Warnings& warnings) {
  const Placer placer(ranks, costs.cluster());
  std::map<std::tuple<Index, Collective, Count>, double> known_s;
  std::set<std::string_view> unknown;
  for (Timing& timing : run.timings) {
    if (timing.activity != Activity::call) continue;
    const CallGroup& group = run.groups[timing.group];
    if (group.ranks.size() < 2 || (timing.bytes == 0 && timing.op != Collective::barrier)) {
      if (group.size != 1) unknown.insert(group.name);
      continue;
    }
    const Collective op = is_point_to_point(timing.op) ? Collective::send : timing.op;
    const auto [known, is_new] = known_s.try_emplace({timing.group, op, timing.bytes});
    if (is_new) {
      Group members{.members = group.ranks, .size = group.size};
      std::ranges::sort(members.members);
      known->second = costs.collective(op, timing.bytes, placer.of_group(members)).device_s;
    }
    timing.expected_s = known->second;
  }
  if (unknown.empty()) return;
  warnings.add(fmt::format("calls whose sizes or members the traces lack are not compared with the cluster, in: {}",
                           join(std::vector(unknown.begin(), unknown.end()), "; ")));
}

}  // namespace

void set_expected_times(MeasuredRun& run, const Cluster& cluster, Warnings& warnings) {
  Workload ranks;
  ranks.ranks = std::max<Count>(run.ranks, 1);
  const CostModel costs = costs_for(ranks, cluster);
  set_expected_gemms(run, costs, warnings);
  if (const auto apart = split_node(run, cluster)) {
    return warnings.add(
        fmt::format("the cluster has ranks {} and {} in one node, but they ran on {:.80} and {:.80}, so calls are not "
                    "compared with it "
                    "and a prediction is off; give --gpus-per-node and --network-gbps",
                    apart->first->rank, apart->second->rank, apart->first->host, apart->second->host));
  }
  set_expected_calls(run, costs, ranks, warnings);
}

ExpectedStep expected_step(const MeasuredRun& run, const Workload& job, const Cluster& cluster) {
  const CostModel costs = costs_for(job, cluster);
  const Prediction prediction = predict(job, costs, memory_peaks(job));
  std::vector<StagePrediction> stages;
  for (const Worker& worker : run.workers) {
    if (worker.stage >= std::ssize(prediction.stages))
      fail("the run has a stage {}, but the job has {}", worker.stage, counted(std::ssize(prediction.stages), "stage"));
    stages.push_back(prediction.stages[worker.stage]);
  }
  ExpectedStep expected{prediction.step_time_s, mean_time_split(prediction, stages)};
  const ComputeSplit split = compute_by_kind(job, costs, prediction);
  const auto predicted_s = [&](ComputeKind kind) { return split.at(static_cast<std::size_t>(kind)); };
  const double gemm_s = predicted_s(ComputeKind::gemm) + predicted_s(ComputeKind::grouped_gemm);
  const double alone_s = gemm_s + predicted_s(ComputeKind::attention) + predicted_s(ComputeKind::elementwise);
  // What traffic takes from the kernels, and the measured stages' difference from the others, falls on all kinds alike.
  const double scale = alone_s > 0 ? expected.time.compute_s / alone_s : 0;
  expected.kind_s = {scale * gemm_s, scale * predicted_s(ComputeKind::attention), expected.time.optimizer_s, 0,
                     scale * predicted_s(ComputeKind::elementwise)};
  return expected;
}

}  // namespace tutti::explain
