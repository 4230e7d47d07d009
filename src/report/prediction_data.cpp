#include <ostream>

#include "base/numbers.hpp"
#include "base/units.hpp"
#include "cluster/timed_kernels.hpp"
#include "frameworks/dlrm/dlrm.hpp"
#include "inputs/job_file.hpp"
#include "io/versioned.hpp"
#include "job/job_options.hpp"
#include "predict/timed_share.hpp"
#include "predict/traits.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "report/prediction_report.hpp"
#include "report/table.hpp"
#include "report/training_time.hpp"
#include "report/upgrades.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {
namespace {

constexpr int prediction_version = 1;
/// That of ModelCounts::flops_per_token.
constexpr std::string_view flops_count = "model FLOPs (without recomputation or masked attention)";

double in_gib(Count bytes) { return static_cast<double>(bytes) / gib; }

Value fits_if_known(const Prediction& prediction, bool fits) {
  return prediction.knows_memory() ? Value(fits) : Value();
}

Value time_split_value(const NamedTimeSplit& split) {
  Value::Object exposed(split.exposed_s.begin(), split.exposed_s.end());
  return Value::object({{"compute", split.compute_s},
                        {"exposed", std::move(exposed)},
                        {"bubble", split.bubble_s},
                        {"optimizer", split.optimizer_s},
                        {"host", split.host_s}});
}

Value stage_value(const Workload& workload, const Prediction& prediction, Count index) {
  const StagePrediction& stage = prediction.stages[index];
  Value memory;
  for (std::size_t kind = 0; kind < listed_kinds(stage.memory.by_kind); ++kind)
    memory.set(name_of(static_cast<MemoryKind>(kind)), in_gib(stage.memory.by_kind[kind]));
  return Value::object({{"stage", index},
                        {"first_rank", first_rank_of(workload, index)},
                        {"layers", stage.layers},
                        {"peak_memory_gib", in_gib(stage.memory.bytes)},
                        {"reserved_gib", stage.reserved_gib},
                        {"fits", fits_if_known(prediction, stage.fits)},
                        {"memory_gib", std::move(memory)},
                        {"time_s", time_split_value(mean_time_split(prediction, std::span(&stage, 1)))},
                        {"nvlink_bytes", stage.bytes_sent[nvlink]},
                        {"network_bytes", stage.bytes_sent[network]}});
}

Value traffic_value(std::span<const GroupTraffic> traffic) {
  Value::Array rows;
  for (const GroupTraffic& total : traffic) {
    rows.push_back(Value::object({{"group", total.group},
                                  {"group_size", total.group_size},
                                  {"calls", total.calls},
                                  {"nvlink_bytes", total.bytes[nvlink]},
                                  {"network_bytes", total.bytes[network]}}));
  }
  return rows;
}

std::string segment_text(const PredictResult& result) {
  const std::optional<Count> nodes = result.prediction.segment_nodes;
  if (!nodes || *nodes * result.cluster.gpus_per_node >= result.prediction.gpus) return {};
  const Count gpus = *nodes * result.cluster.gpus_per_node;
  return fmt::format("; the job has {} GPUs in each domain{} (--segment {})", gpus,
                     result.prediction.gpus % gpus == 0 ? "" : " but the last", *nodes);
}

void add_measured_share(const PredictResult& result, Value& value) {
  const Workload& workload = *result.input.workload;
  const double share = timed_share(workload, costs_for(workload, result.cluster));
  const std::string& device = result.cluster.timed_kernels->device();
  value.set("measured_share", share).set("measured_on", device);
  value.set("trust", fmt::format("{} of the kernels' time was measured, on {}.\n{}", percent(share), device,
                                 value.at("trust").as_string()));
}

/// The errors that tutti knows are those of language models.
void add_dlrm_figures(const PredictResult& result, Value& value) {
  if (const auto& job = result.input.job)
    value.set("samples_per_s", static_cast<double>(job->global_batch) / result.prediction.step_time_s);
  value.set("step_time_range_s", Value()).set("median_error", Value());
  value.set("trust", "No run of DLRM was fitted, so its error is unknown. PyTorch's own host time is left out.");
}

Value prediction_value(const PredictResult& result) {
  const Prediction& prediction = result.prediction;
  Value value = versioned("prediction", prediction_version,
                          Value::object({{"parameters", prediction.facts.parameters},
                                         {"gpus", prediction.gpus},
                                         {"cluster", describe(result.cluster)}}));
  const Value headline = headline_value(prediction, result.input.job ? &*result.input.job : nullptr, result.cluster);
  for (const auto& [key, figure] : headline.as_object()) value.set(key, figure);
  if (prediction.facts.trained_parameters > 0) value.set("trained_parameters", prediction.facts.trained_parameters);
  if (result.training) add_training_time(*result.training, value);
  Value compute;
  for (std::size_t kind = 0; kind < result.compute.size(); ++kind)
    compute.set(compute_kind_names[kind], result.compute[kind]);
  value.set("compute_s", std::move(compute));
  Value::Array stages;
  stages.reserve(prediction.stages.size());
  for (Count index = 0; index < std::ssize(prediction.stages); ++index)
    stages.push_back(stage_value(*result.input.workload, prediction, index));
  value.set("stages", std::move(stages));
  value.set("traffic", traffic_value(result.traffic)).set("gpu_link", gpu_link_title(result.cluster));
  Value::Array upgrades = upgrades_value(result.upgrades).as_array();
  const double usual_step_s = result.training ? result.training->step_time_s : prediction.step_time_s;
  for (Value& upgrade : upgrades) upgrade.set("step_time_s", usual_step_s / upgrade.at("speedup").as_number());
  value.set("would_help", std::move(upgrades));
  value.set("title", input_title(result.input));
  if (const auto& job = result.input.job) {
    value.set("layout", layout_text(*job));
    value.set("training", training_text(*job));
    value.set("model", job->model.name);
    value.set("job", to_value(options_of(*job)));
    if (result.cache) add_inference(*job, *result.cache, result.cluster, value);
  }
  if (result.input.workload->framework == dlrm::framework_name) add_dlrm_figures(result, value);
  if (result.cluster.timed_kernels) add_measured_share(result, value);
  return value;
}

}  // namespace

Value headline_value(const Prediction& prediction, const Job* job, const Cluster& cluster) {
  const Traits traits = traits_of(job, prediction.gpus, cluster);
  const std::optional<MeasuredError> error = expected_error(cluster, traits);
  const double step_s = prediction.step_time_s;
  const auto if_known = [](double value) { return value > 0 ? Value(value) : Value(); };
  return Value::object({{"step_time_s", step_s},
                        {"step_time_range_s",
                         error ? Value(Value::Array{step_s / (1 + error->p90), step_s * (1 + error->p90)}) : Value()},
                        {"median_error", error ? Value(error->median) : Value()},
                        {"calibrated", !cluster.calibrated_on.empty()},
                        {"trust", error_estimate_text(cluster, traits)},
                        {"unmeasured", Value::array_of(unmeasured_traits(cluster, traits))},
                        {"tokens_per_s", if_known(prediction.tokens_per_s())},
                        {"tokens_per_s_per_gpu", if_known(prediction.tokens_per_s_per_gpu())},
                        {"mfu", if_known(prediction.mfu())},
                        {"tflops_per_gpu", if_known(prediction.flops_per_s_per_gpu() / 1e12)},
                        {"flops_count", flops_count},
                        {"peak_tflops", prediction.peak_flops / 1e12},
                        {"peak_memory_gib", prediction.peak_memory_gib},
                        {"reserved_gib", prediction.reserved_gib},
                        {"device_memory_gib", prediction.device_memory_gib},
                        {"host_memory_gib", prediction.host_memory_gib},
                        {"fits", fits_if_known(prediction, prediction.fits)},
                        {"segment_nodes", prediction.segment_nodes ? Value(*prediction.segment_nodes) : Value()},
                        {"time_s", time_split_value(mean_time_split(prediction, prediction.stages))}});
}

Report report_of(PredictResult result) {
  const auto kept = std::make_shared<const PredictResult>(std::move(result));
  return {.data = prediction_value(*kept),
          .views = {{"table",
                     [kept](std::ostream& out) {
                       print_wrapped(out << input_text(kept->input), describe(kept->cluster) + segment_text(*kept),
                                     "  ");
                       print_prediction(prediction_value(*kept), is_by_rank(*kept->input.workload), out << '\n');
                     }},
                    {"csv", [kept](std::ostream& out) { print_prediction_csv(prediction_value(*kept), out); }}},
          .page = [kept] {
            return Value::object({{"drawings", predicted_drawings_value(*kept->input.workload, kept->cluster)}});
          }};
}

}  // namespace tutti
