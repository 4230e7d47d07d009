#include <algorithm>

#include "explain/summary.hpp"
#include "io/versioned.hpp"
#include "report/job_text.hpp"
#include "report/step_explanation_report.hpp"

namespace tutti {
namespace {

using explain::Activity;
using explain::MeasuredRun;

constexpr int explanation_version = 1;

Value if_positive(double figure) { return figure > 0 ? Value(figure) : Value(); }
Value if_not_empty(const std::string& text) { return text.empty() ? Value() : Value(text); }
Value rank_value(const explain::Worker& worker) { return worker.rank == unlisted ? Value() : Value(worker.rank); }

Value by_kernel_kind(std::span<const double> seconds) {
  Value kinds;
  for (std::size_t kind = 0; kind < seconds.size(); ++kind)
    kinds.set(explain::kernel_kind_names.at(kind), seconds[kind]);
  return kinds;
}

Value by_group_name(const std::map<std::string, double>& seconds) {
  return Value::Object(seconds.begin(), seconds.end());
}

Value cause_value(const explain::Cause& cause, const MeasuredRun& run, double step_s) {
  const explain::Worker* first = cause.workers.empty() ? nullptr : &run.workers[cause.workers.front()];
  Value::Array ranks;
  Value::Array hosts;
  for (const explain::Index index : cause.workers) {
    const explain::Worker& worker = run.workers[index];
    if (worker.rank != unlisted) ranks.emplace_back(worker.rank);
    if (!worker.host.empty() && std::ranges::count(hosts, Value(worker.host)) == 0) hosts.emplace_back(worker.host);
  }
  return Value::object({{"kind", explain::cause_kind_names.at(static_cast<std::size_t>(cause.kind))},
                        {"saving_s", cause.saving_s},
                        {"share", cause.saving_s / step_s},
                        {"masked", cause.masked},
                        {"upper_bound", cause.upper_bound},
                        {"dp", first != nullptr ? Value(first->dp) : Value()},
                        {"stage", cause.stage        ? Value(*cause.stage)
                                  : first != nullptr ? Value(first->stage)
                                                     : Value()},
                        {"rank", first != nullptr ? rank_value(*first) : Value()},
                        {"host", first != nullptr ? if_not_empty(first->host) : Value()},
                        {"ranks", std::move(ranks)},
                        {"hosts", std::move(hosts)},
                        {"group", if_not_empty(cause.group)},
                        {"finding", cause.finding},
                        {"advice", cause.advice}});
}

Value expected_value(const explain::ExpectedStep& expected, bool has_kernels) {
  const NamedTimeSplit& time = expected.time;
  return Value::object({{"step_time_s", expected.seconds},
                        {"compute_s", time.compute_s + time.optimizer_s},
                        {"kinds_s", has_kernels ? by_kernel_kind(expected.kind_s) : Value::object()},
                        {"exposed_s", by_group_name(time.exposed_s)},
                        {"bubble_s", time.bubble_s},
                        {"host_s", time.host_s}});
}

Value::Array kernels_value(std::span<const explain::KernelTotal> kernels) {
  constexpr Count most_of_a_kind = 10;
  Value::Array rows;
  std::map<explain::KernelKind, Count> listed;
  for (const explain::KernelTotal& kernel : kernels) {
    if (++listed[kernel.kind] > most_of_a_kind) continue;
    rows.push_back(Value::object({{"kind", explain::kernel_kind_names.at(static_cast<std::size_t>(kernel.kind))},
                                  {"name", kernel.name},
                                  {"runs", kernel.runs},
                                  {"time_s", kernel.seconds}}));
  }
  return rows;
}

Value::Array gemms_value(std::span<const explain::KernelTotal> gemms) {
  constexpr std::size_t most = 50;
  Value::Array rows;
  for (const explain::KernelTotal& gemm : gemms.first(std::min(most, gemms.size()))) {
    rows.push_back(Value::object(
        {{"shape", gemm.name},
         {"runs", gemm.runs},
         {"time_s", gemm.seconds},
         {"tflops", gemm.seconds > 0 ? Value(gemm.runs * gemm.shape.flops() / gemm.seconds / 1e12) : Value()},
         {"expected_s", if_positive(gemm.expected_s)}}));
  }
  return rows;
}

Value::Array calls_value(const MeasuredRun& run) {
  Value::Array rows;
  for (const explain::CallTotal& total : explain::call_totals(run)) {
    rows.push_back(
        Value::object({{"group", total.group},
                       {"op", total.label},
                       {"calls", total.calls},
                       {"bytes", if_positive(total.bytes)},
                       {"time_s", total.seconds},
                       {"with_waits", total.with_waits},
                       {"busbw_gbs", total.seconds > 0 ? if_positive(total.bus_bytes / total.seconds / 1e9) : Value()},
                       {"expected_s", if_positive(total.expected_s)}}));
  }
  return rows;
}

Value::Array workers_value(const MeasuredRun& run) {
  Value::Array rows;
  for (const explain::Worker& worker : run.workers) {
    const explain::MeanStep mean = explain::mean_step(run, {&worker, 1});
    rows.push_back(Value::object({{"rank", rank_value(worker)},
                                  {"host", if_not_empty(worker.host)},
                                  {"dp", worker.dp},
                                  {"stage", worker.stage},
                                  {"compute_s", mean.own_s[Activity::compute]},
                                  {"exposed_s", mean.all_exposed_s()},
                                  {"idle_s", mean.idle_s()}}));
  }
  return rows;
}

Value::Array steps_value(const MeasuredRun& run) {
  Value::Array rows;
  for (std::size_t step = 0; step < run.steps(); ++step) {
    double seconds = 0;
    for (const explain::Worker& worker : run.workers)
      seconds += worker.steps[step].seconds / static_cast<double>(run.workers.size());
    rows.push_back(Value::object({{"step", run.workers.front().steps[step].number}, {"time_s", seconds}}));
  }
  return rows;
}

Value step_explanation_value(const StepExplanation& explanation) {
  const MeasuredRun& run = *explanation.run;
  const explain::Findings& findings = explanation.findings;
  const explain::MeanStep mean = explain::mean_step(run, run.workers);
  const bool has_kernels = run.source != MeasuredRun::Source::timers;
  const double compute_s = mean.own_s[Activity::compute];
  Value::Array causes;
  for (const explain::Cause& cause : findings.causes)
    causes.push_back(cause_value(cause, run, std::max(findings.replayed_s, mean.seconds)));
  return versioned(
      "explanation", explanation_version,
      Value::object(
          {{"file", explanation.source},
           {"evidence", has_kernels ? "profile" : "timers"},
           {"ranks", run.ranks > 0 ? Value(run.ranks) : Value()},
           {"device", if_not_empty(run.device_name)},
           {"job", explanation.job ? Value(input_title(*explanation.job)) : Value()},
           {"cluster", explanation.cluster ? Value(describe(*explanation.cluster)) : Value()},
           {"step_time_s", mean.seconds},
           {"shares", Value::object({{"compute", compute_s / mean.seconds},
                                     {"exposed_communication", mean.all_exposed_s() / mean.seconds},
                                     {"idle", mean.idle_s() / mean.seconds}})},
           {"slowdown", findings.slowdown()},
           {"causes", std::move(causes)},
           {"notes", Value::array_of(findings.notes)},
           {"replayed_step_time_s", findings.replayed_s},
           {"even_step_time_s", findings.even_s},
           {"mended_step_time_s", findings.mended_s},
           {"measured", Value::object({{"compute_s", compute_s},
                                       {"kinds_s", has_kernels ? by_kernel_kind(mean.kind_s) : Value::object()},
                                       {"exposed_s", by_group_name(mean.exposed_s)},
                                       {"idle_s", mean.idle_s()},
                                       {"loader_s", mean.own_s[Activity::loader]},
                                       {"host_s", has_kernels ? Value(mean.own_s[Activity::host]) : Value()},
                                       {"launch_s", has_kernels ? Value(mean.own_s[Activity::launch]) : Value()},
                                       {"waiting_s", run.workers.size() > 1 ? Value(findings.waiting_s) : Value()}})},
           {"expected", explanation.expected ? expected_value(*explanation.expected, has_kernels) : Value()},
           {"calls", calls_value(run)},
           {"kernels", kernels_value(run.kernels)},
           {"gemms", gemms_value(run.gemms)},
           {"workers", workers_value(run)},
           {"steps", steps_value(run)}}));
}

}  // namespace

Report report_of(StepExplanation explanation) {
  const auto data = std::make_shared<const Value>(step_explanation_value(explanation));
  return {.data = *data,
          .views = {{"table", [data](std::ostream& out) { print_step_explanation(*data, out); }},
                    {"csv", [data](std::ostream& out) { print_causes_csv(*data, out); }}},
          .page = [kept = std::move(explanation)] { return step_explanation_drawings(kept); }};
}

}  // namespace tutti
