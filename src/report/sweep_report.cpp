#include "report/sweep_report.hpp"

#include <algorithm>
#include <memory>

#include "base/text.hpp"
#include "inputs/job_file.hpp"
#include "io/versioned.hpp"
#include "report/calibration_report.hpp"
#include "report/plan_report.hpp"
#include "report/sweep_text.hpp"
#include "report/table.hpp"
#include "results/bench_file.hpp"
#include "results/setting_file.hpp"

namespace tutti {
namespace {

using SweepPrinter = void (*)(const Value& data, std::ostream& out);

void print_sweep_runs_csv(const Value& data, std::ostream& out) { print_objects_csv(out, data.at("runs").as_array()); }

Report sweep_report(std::string_view kind, const Value& content, SweepPrinter table, SweepPrinter csv = nullptr) {
  const auto data = std::make_shared<const Value>(versioned(kind, 1, content));
  Report report{.data = *data, .views = {{"table", [data, table](std::ostream& out) { table(*data, out); }}}};
  if (csv != nullptr) report.views.push_back({"csv", [data, csv](std::ostream& out) { csv(*data, out); }});
  return report;
}

Value text_or_null(const std::string& text) { return text.empty() ? Value() : Value(text); }

Value new_run_value(const sweep::NewRun& run, const sweep::AddedRuns& added) {
  Value value = Value::object({{"id", run.id},
                               {"gpus", run.allocation.gpus},
                               {"nodes", run.allocation.nodes},
                               {"time_limit_s", run.allocation.time_limit_s}});
  if (!run.job) return value;
  const Value layout = layout_value({*run.job, run.prediction}, {added.cluster, added.batch_searched});
  for (const auto& [key, figure] : layout.as_object()) value.set(key, figure);
  if (run.is_too_short()) value.set("too_short", true);
  return value;
}

Value run_result_value(const sweep::RunResult& result) {
  constexpr std::string_view measured_names[] = {"", "training", "traffic", "other"};
  const bool timed = result.measured != sweep::Measured::nothing;
  Value value =
      Value::object({{"id", result.id},
                     {"status", name_of(result.diagnosis.status)},
                     {"reason", result.diagnosis.reason},
                     {"measured", timed ? Value(measured_names[static_cast<std::size_t>(result.measured)]) : Value()},
                     {"steps", timed ? Value(result.steps) : Value()},
                     {"step_time_s", timed ? Value(result.step_time_s) : Value()},
                     {"predicted_step_time_s",
                      value_or_null(result.replayed ? result.replay_predicted_s : result.predicted.step_time_s)},
                     {"tokens_per_s_per_gpu", value_or_null(result.tokens_per_s_per_gpu())},
                     {"mfu", value_or_null(result.mfu())},
                     {"peak_memory_gib", value_or_null(result.peak_memory_gib)},
                     {"predicted_peak_memory_gib", value_or_null(result.predicted.peak_memory_gib)},
                     {"note", result.note},
                     {"source", result.source}});
  if (result.job) value.set("job", to_job_file(*result.job));
  if (result.bench) value.set("bench", bench_result_to_value(*result.bench));
  return value;
}

}  // namespace

Report report_of(const sweep::AddedRuns& added) {
  Value::Array runs;
  for (const sweep::NewRun& run : added.runs) runs.push_back(new_run_value(run, added));
  Value data = Value::object({{"folder", added.folder},
                              {"title", added.title},
                              {"cluster", describe(added.cluster)},
                              {"dry_run", added.dry_run},
                              {"gpu_hours", added.of_network ? Value() : Value(added.gpu_hours())},
                              {"most_gpu_hours", added.most_gpu_hours()},
                              {"runs", std::move(runs)}});
  if (added.calibration) data.set("calibration", report_of(*added.calibration).data);
  return sweep_report(added.calibration ? "sweep-refine" : "sweep-create", data, print_new_runs, print_sweep_runs_csv);
}

Report report_of(const sweep::StatusListing& listing) {
  Value::Array runs;
  for (const sweep::ListedRun& run : listing.runs) {
    runs.push_back(Value::object({{"id", run.id},
                                  {"status", name_of(run.diagnosis.status)},
                                  {"reason", run.diagnosis.reason},
                                  {"attempt", run.attempt},
                                  {"job", text_or_null(run.job)},
                                  {"log", text_or_null(run.log)}}));
  }
  Value counts;
  for (std::size_t i = 0; i < listing.counts.size(); ++i) counts.set(sweep::status_names[i], listing.counts[i]);
  return sweep_report("sweep-status", Value::object({{"counts", std::move(counts)}, {"runs", std::move(runs)}}),
                      print_sweep_status, print_sweep_runs_csv);
}

Report report_of(const sweep::Submission& submission) {
  if (submission.ended) {
    const auto completed = [](const sweep::ListedRun& run) { return run.diagnosis.status == sweep::Status::completed; };
    Report report = report_of(*submission.ended);
    report.status = std::ranges::all_of(submission.ended->runs, completed) ? 0 : 1;
    return report;
  }
  Value::Array batches;
  for (const sweep::Batch& batch : submission.batches) {
    batches.push_back(Value::object({{"job", text_or_null(batch.job)},
                                     {"command", shell_line(batch.command)},
                                     {"runs", Value::array_of(batch.runs)}}));
  }
  return sweep_report("sweep-submit", Value::object({{"dry_run", submission.dry_run}, {"batches", std::move(batches)}}),
                      print_submission);
}

Report report_of(const sweep::Cancellation& cancellation) {
  return sweep_report("sweep-cancel",
                      Value::object({{"dry_run", cancellation.dry_run}, {"runs", Value::array_of(cancellation.runs)}}),
                      print_cancellation);
}

Report report_of(const sweep::RunResults& results) {
  Value::Array runs;
  for (const sweep::RunResult& result : results.runs) runs.push_back(run_result_value(result));
  return sweep_report("sweep-report",
                      Value::object({{"title", results.title},
                                     {"cluster", describe(results.cluster)},
                                     {"cluster_options", to_value(results.cluster_options)},
                                     {"of_network", results.of_network},
                                     {"runs", std::move(runs)}}),
                      print_sweep_report, print_sweep_report_csv);
}

}  // namespace tutti
