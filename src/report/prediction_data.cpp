#include <algorithm>
#include <map>

#include "base/numbers.hpp"
#include "cluster/error_estimate.hpp"
#include "report/prediction_report.hpp"
#include "workload/rendezvous.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

double in_gib(Count bytes) { return static_cast<double>(bytes) / gib; }

// Null for a workload that does not say what it allocates.
Value fits_if_known(const Prediction& prediction, bool fits) {
  return prediction.peak_memory_gib > 0 ? Value(fits) : Value();
}

// Seconds in each part of a step, as the mean over the stages, with exposed communication by the group's name.
Value time_split_value(const Prediction& prediction, std::span<const StagePrediction> stages) {
  const double share = 1 / static_cast<double>(stages.size());
  TimeSplit mean;
  std::map<std::string_view, double> by_name;
  for (const StagePrediction& stage : stages) {
    mean.compute_s += share * stage.time.compute_s;
    mean.optimizer_s += share * stage.time.optimizer_s;
    mean.host_s += share * stage.time.host_s;
    mean.bubble_s += share * stage.time.bubble_s;
    for (std::size_t group = 0; group < stage.time.exposed_s.size(); ++group) {
      if (stage.time.exposed_s[group] > 0)
        by_name[prediction.group_names[group]] += share * stage.time.exposed_s[group];
    }
  }
  Value exposed = Value::object();
  for (const auto& [name, seconds] : by_name) exposed.set(name, seconds);
  return Value::object({{"compute", mean.compute_s},
                        {"exposed", std::move(exposed)},
                        {"bubble", mean.bubble_s},
                        {"optimizer", mean.optimizer_s},
                        {"host", mean.host_s}});
}

Value stage_value(const Workload& workload, const CostModel& costs, const Prediction& prediction, Count index) {
  const StagePrediction& stage = prediction.stages[index];
  Value memory;
  for (std::size_t kind = 0; kind < memory_kinds; ++kind)
    memory.set(name_of(static_cast<MemoryKind>(kind)), in_gib(stage.memory.by_kind[kind]));
  return Value::object({{"stage", index},
                        {"first_rank", first_rank_of(workload, index)},
                        {"layers", stage.layers},
                        {"peak_memory_gib", in_gib(stage.memory.bytes)},
                        {"reserved_gib", costs.reserved_bytes(static_cast<double>(stage.memory.bytes)) / gib},
                        {"fits", fits_if_known(prediction, fits_in_memory(costs, stage.memory.bytes))},
                        {"memory_gib", std::move(memory)},
                        {"time_s", time_split_value(prediction, std::span(&stage, 1))},
                        {"nvlink_bytes", stage.bytes_sent[nvlink]},
                        {"network_bytes", stage.bytes_sent[network]}});
}

// What a rank sends in a step, as the mean over the programs.
Value traffic_value(const Workload& workload, const CostModel& costs) {
  struct Total {
    Count size = 0;
    double calls = 0;
    PerLink bytes{};
  };
  std::map<std::string_view, Total> totals;
  const Count programs = std::ssize(workload.programs);
  for (Count program = 0; program < programs; ++program) {
    const Count rank = first_rank_of(workload, program);
    for (const CountedCall& call : counted_calls(workload, rank, Phase::step)) {
      const Group& group = workload.groups[call.comm->group];
      const double runs = static_cast<double>(call.runs) / static_cast<double>(programs);
      Total& total = totals[group.name];
      total.size = std::max(total.size, group.size);
      total.calls += runs;
      if (call.comm->op == Collective::recv) continue;
      const Cost cost = cost_of_call(workload, costs, *call.comm, rank);
      for (std::size_t link = 0; link < link_kinds; ++link) total.bytes[link] += runs * cost.bytes[link];
    }
  }
  std::vector<std::pair<std::string_view, Total>> sorted(totals.begin(), totals.end());
  const auto all_bytes = [](const auto& entry) { return entry.second.bytes[nvlink] + entry.second.bytes[network]; };
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](const auto& a, const auto& b) { return all_bytes(a) > all_bytes(b); });
  Value::Array rows;
  for (const auto& [name, total] : sorted) {
    rows.push_back(Value::object({{"group", name},
                                  {"group_size", total.size},
                                  {"calls", total.calls},
                                  {"nvlink_bytes", total.bytes[nvlink]},
                                  {"network_bytes", total.bytes[network]}}));
  }
  return rows;
}

}  // namespace

Value headline_value(const CostModel& costs, const Prediction& prediction) {
  const std::optional<MeasuredError> error = expected_error(costs.cluster());
  const JobFacts& facts = prediction.facts;
  const double step_s = prediction.step_time_s;
  const auto gpus = static_cast<double>(prediction.gpus);
  const double tokens_per_s = static_cast<double>(facts.tokens_per_step) / step_s;
  const double peak_flops = costs.peak_flops(facts.matmul_dtype);
  const auto if_known = [](double value) { return value > 0 ? Value(value) : Value(); };
  return Value::object({{"step_time_s", step_s},
                        {"step_time_range_s",
                         error ? Value(Value::Array{step_s / (1 + error->p90), step_s * (1 + error->p90)}) : Value()},
                        {"median_error", error ? Value(error->median) : Value()},
                        {"calibrated", !costs.cluster().calibrated_on.empty()},
                        {"trust", error_estimate_text(costs.cluster())},
                        {"tokens_per_s", if_known(tokens_per_s)},
                        {"tokens_per_s_per_gpu", if_known(tokens_per_s / gpus)},
                        {"mfu", if_known(facts.flops_per_step / (step_s * gpus * peak_flops))},
                        {"peak_tflops", peak_flops / 1e12},
                        {"peak_memory_gib", prediction.peak_memory_gib},
                        {"reserved_gib", costs.reserved_bytes(prediction.peak_memory_gib * gib) / gib},
                        {"device_memory_gib", costs.memory_bytes() / gib},
                        {"fits", fits_if_known(prediction, prediction.fits)},
                        {"time_s", time_split_value(prediction, prediction.stages)}});
}

Value prediction_value(const Workload& workload, const Cluster& cluster, const Prediction& prediction) {
  const CostModel costs = costs_for(workload, cluster);
  Value value = Value::object(
      {{"parameters", workload.facts.parameters}, {"gpus", workload.ranks}, {"cluster", describe(cluster)}});
  const Value headline = headline_value(costs, prediction);
  for (const auto& [key, figure] : headline.as_object()) value.set(key, figure);
  Value::Array stages;
  stages.reserve(prediction.stages.size());
  for (Count index = 0; index < std::ssize(prediction.stages); ++index)
    stages.push_back(stage_value(workload, costs, prediction, index));
  value.set("stages", std::move(stages));
  value.set("traffic", traffic_value(workload, costs));
  return value;
}

}  // namespace tutti
