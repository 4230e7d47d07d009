#include "predict/predict.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "predict/simulator.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

double last_end_s(const std::vector<RankState>& states) {
  double end_s = 0;
  for (const RankState& state : states) end_s = std::max(end_s, state.clocks.device_s);
  return end_s;
}

/// What the host adds to the time in which the programs end.
double host_overhead_s(const CostModel& costs, std::span<const MemoryPeak> peaks, double end_s) {
  Count peak_bytes = 0;
  for (const MemoryPeak& peak : peaks) peak_bytes = std::max(peak_bytes, peak.bytes);
  return costs.step_overhead_s() + end_s * costs.retry_slowdown(static_cast<double>(peak_bytes));
}

}  // namespace

CostModel costs_for(const Workload& workload, const Cluster& cluster) {
  require_room_for(cluster, workload.ranks);
  return {cluster, workload.framework, workload.ranks};
}

double peak_flops_for(const JobFacts& facts, const CostModel& costs) {
  return facts.nvfp4 ? costs.cluster().device.fp4_tflops * 1e12 : costs.peak_flops(facts.matmul_dtype);
}

bool fits_in_memory(const CostModel& costs, Count bytes) {
  const auto tensors = static_cast<double>(bytes);
  return tensors + costs.reserved_bytes(tensors) <= costs.memory_bytes();
}

double predict_step_time_s(const Workload& workload, const CostModel& costs) {
  const double end_s = last_end_s(Simulator(workload, costs, {.clocks_only = true}).run_step());
  const auto peaks = costs.retries_allocations() ? memory_peaks(workload) : std::vector<MemoryPeak>();
  return end_s + host_overhead_s(costs, peaks, end_s);
}

Prediction predict(const Workload& workload, const Cluster& cluster) {
  const CostModel costs = costs_for(workload, cluster);
  return predict(workload, costs, memory_peaks(workload));
}

Prediction predict(const Workload& workload, const CostModel& costs, std::span<const MemoryPeak> peaks) {
  return *predict_within(std::nullopt, workload, costs, peaks);
}

std::optional<Prediction> predict_within(std::optional<double> limit_s, const Workload& workload,
                                         const CostModel& costs, std::span<const MemoryPeak> peaks) {
  std::vector<RankState> states = Simulator(workload, costs, {.split_by_group = true, .limit_s = limit_s}).run_step();
  if (states.size() < workload.programs.size()) return std::nullopt;
  const double end_s = last_end_s(states);
  const double overhead_s = host_overhead_s(costs, peaks, end_s);

  Prediction prediction{.step_time_s = end_s + overhead_s, .gpus = workload.ranks, .facts = workload.facts};
  prediction.group_names.reserve(workload.groups.size());
  for (const Group& group : workload.groups) prediction.group_names.emplace_back(group.name);
  prediction.stages.reserve(states.size());
  for (std::size_t program = 0; program < states.size(); ++program) {
    RankState& state = states[program];
    state.time.bubble_s += end_s - state.clocks.device_s;
    state.time.host_s = std::max(0.0, state.time.host_s) + overhead_s;
    const auto peak_bytes = static_cast<double>(peaks[program].bytes);
    const bool fits = fits_in_memory(costs, peaks[program].bytes);
    prediction.stages.push_back({workload.programs[program].layers, peaks[program], std::move(state.time),
                                 state.work.bytes, costs.reserved_bytes(peak_bytes) / gib, fits});
    prediction.peak_memory_gib = std::max(prediction.peak_memory_gib, peak_bytes / gib);
    prediction.fits = prediction.fits && fits;
    const auto node_ranks = static_cast<double>(std::min(workload.ranks, costs.cluster().gpus_per_node));
    prediction.host_memory_gib =
        std::max(prediction.host_memory_gib, node_ranks * static_cast<double>(peaks[program].host_bytes) / gib);
  }
  prediction.peak_flops = peak_flops_for(workload.facts, costs);
  prediction.reserved_gib = costs.reserved_bytes(prediction.peak_memory_gib * gib) / gib;
  prediction.device_memory_gib = costs.memory_bytes() / gib;
  prediction.segment_nodes = segment_nodes(workload, costs.cluster());
  return prediction;
}

Cost cost_of_call(const Workload& workload, const CostModel& costs, const Comm& comm, Count rank) {
  const Placer placer(workload, costs.cluster());
  return cost_at(costs, comm,
                 is_point_to_point(comm.op) ? placer.of_pair(comm, workload.program_axis().position(rank))
                                            : placer.of_group(workload.groups[comm.group]));
}

std::vector<TimelineEvent> predict_timeline(const Workload& workload, const Cluster& cluster, Detail detail) {
  const CostModel costs = costs_for(workload, cluster);
  std::vector<Count> runs;  // In the least detail, a named block is one event.
  runs.reserve(workload.blocks.size());
  for (const Block& block : workload.blocks)
    runs.push_back(detail == Detail::blocks && !block.name.empty() ? 0 : std::numeric_limits<Count>::max());
  if (const auto why = too_long_to("draw on a timeline", workload, runs)) fail("the workload: {}", *why);
  std::vector<TimelineEvent> events;
  Simulator(workload, costs, {.timeline = &events, .detail = detail}).run_step();
  std::stable_sort(events.begin(), events.end(), [](const TimelineEvent& a, const TimelineEvent& b) {
    return a.rank != b.rank ? a.rank < b.rank : a.start_s < b.start_s;
  });
  return events;
}

}  // namespace tutti
