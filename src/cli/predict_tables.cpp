#include "cli/predict_tables.hpp"

#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/option_groups.hpp"
#include "cluster/error_estimate.hpp"
#include "cluster/placement.hpp"
#include "inputs/run_table.hpp"
#include "job/job_options.hpp"
#include "predict/predict.hpp"
#include "report/row_results.hpp"

namespace tutti {
namespace {

constexpr auto table_specs = std::to_array<OptionSpec>({
    {"runs", "FILE", "Predict each row of a CSV table whose columns are options; other flags fill in what rows lack"},
    {"calibrate_on", "FILE", "First fit to a table like that of --runs, with a measured step_time_s"},
    {"collectives", "FILE", "Predict each row of a CSV table with op, bytes, gpus and ranks_per_node"},
});

/// A fit for each device that the table has runs of.
class DeviceCalibrations {
 public:
  DeviceCalibrations(const Options& options, RowClusters& clusters, Warnings& warnings) {
    const auto path = options.text("calibrate_on");
    if (!path) return;
    std::map<std::string, std::vector<Observation>> runs;
    for (Observation& run :
         observe_run_rows(read_run_table(std::string(*path), options, warnings), clusters, warnings)) {
      runs[run.cluster.device.name].push_back(std::move(run));
    }
    for (auto& [device, own] : runs) by_device_.emplace(device, RunCalibration(std::move(own)));
  }

  void apply_to(Cluster& cluster, Warnings& warnings) const {
    if (by_device_.empty()) return;
    const auto found = by_device_.find(cluster.device.name);
    if (found != by_device_.end()) return found->second.apply_to(cluster);
    warnings.add(fmt::format("--calibrate-on has no run on {}, so this is not calibrated", cluster.device.name));
  }

 private:
  std::map<std::string, RunCalibration> by_device_;
};

/// Calls `predict_row(row, result, warnings)` for each row. A bad row keeps its reason and does not stop the others.
template <typename PredictRow>
Report predict_rows(const std::vector<TableRow>& rows, const std::vector<std::string_view>& columns,
                    Invocation& invocation, PredictRow predict_row) {
  Warnings& warnings = invocation.warnings;
  constexpr std::size_t most_shown = 5;
  Value::Array results;
  results.reserve(rows.size());
  std::set<std::string> seen;
  const auto show = [&](const TableRow& row, const std::string& message) {
    if (seen.insert(message).second && seen.size() <= most_shown)
      warnings.add(fmt::format("{}: {}", row.where, message));
  };
  std::size_t refused = 0;
  for (const TableRow& row : rows) {
    Value& result = results.emplace_back(Value::object({{"id", row.id}}));
    invocation.progress(fmt::format("row {} of {}", results.size(), rows.size()));
    Warnings own;
    try {
      predict_row(row, result, own);
    } catch (const InputError& error) {
      result.set("error", error.what());
      show(row, error.what());
      ++refused;
    }
    if (!own.messages().empty()) result.set("warnings", join(own.messages(), "; "));
    for (const std::string& message : own.messages()) show(row, message);
  }
  if (seen.size() > most_shown) {
    warnings.add(fmt::format("{} more messages: --format csv gives those of each row", seen.size() - most_shown));
  }
  if (refused > 0) warnings.add(fmt::format("{} of {} rows have no prediction", refused, rows.size()));

  Report report{.data = Value::object()};
  report.data.set("rows", std::move(results));
  const auto shared = std::make_shared<const Value>(report.data.at("rows"));
  report.views = {{"table", [=](std::ostream& out) { print_row_results(out, *shared, columns); }},
                  {"csv", [=](std::ostream& out) { print_row_results_csv(out, *shared, columns); }}};
  return report;
}

Report predict_run_table(const std::string& path, const Options& options, Invocation& invocation) {
  Warnings& warnings = invocation.warnings;
  const std::vector<TableRow> rows = read_run_table(path, options, warnings);
  RowClusters clusters;
  const DeviceCalibrations calibrations(options, clusters, warnings);
  return predict_rows(rows, {"step_time_s", "peak_memory_gib", "fits", "calibrated", "median_error", "p90_error"},
                      invocation, [&](const TableRow& row, Value& result, Warnings& own) {
                        Cluster cluster = clusters.of(row, own);
                        calibrations.apply_to(cluster, own);
                        const Prediction prediction = predict(workload_of_row(row, own), cluster);
                        result.set("step_time_s", prediction.step_time_s);
                        result.set("peak_memory_gib", prediction.peak_memory_gib);
                        result.set("fits", prediction.fits);
                        result.set("calibrated", !cluster.calibrated_on.empty());
                        if (const auto error = expected_error(cluster)) {
                          result.set("median_error", error->median);
                          result.set("p90_error", error->p90);
                        }
                      });
}

Report predict_collective_table(const std::string& path, const Options& options, Invocation& invocation) {
  Warnings& warnings = invocation.warnings;
  for (const auto specs : {job_option_specs(), model_option_specs()}) {
    for (const OptionSpec& spec : specs) {
      if (spec.name != "gpus" && options.has(spec.name)) options.reject(spec.name, "has no bearing on --collectives");
    }
  }
  RowClusters clusters;
  return predict_rows(read_collective_table(path, options, warnings), {"time_us", "busbw_gbps", "calibrated"},
                      invocation, [&](const TableRow& row, Value& result, Warnings& own) {
                        const Cluster cluster = clusters.of(row, own);
                        const MeasuredCollective call = collective_of_row(row, cluster);
                        const double seconds = expected_seconds(cluster, call.op, call.bytes, call.placement);
                        const double bus_bytes =
                            static_cast<double>(call.bytes) * bus_factor(call.op, call.placement.ranks);
                        result.set("time_us", seconds * 1e6);
                        result.set("busbw_gbps", bus_bytes / seconds / 1e9);
                        result.set("calibrated", !cluster.calibrated_on.empty());
                      });
}

}  // namespace

std::span<const OptionSpec> predict_table_option_specs() { return table_specs; }

std::optional<Report> predict_tables(const Options& options, Invocation& invocation) {
  const auto runs = options.text("runs");
  const auto collectives = options.text("collectives");
  if (runs && collectives) fail("give either --runs or --collectives");
  if (!runs && options.has("calibrate_on")) {
    options.reject("calibrate_on",
                   "needs --runs; for one job, write a cluster file with `tutti calibrate RUNS.csv --save FILE`");
  }
  if (!runs && !collectives) return std::nullopt;
  std::vector<std::string_view> of_one_job{"html", "timeline", "timeline_detail"};
  for (const OptionSpec& spec : workload_source_group().options) of_one_job.push_back(spec.name);
  for (const std::string_view name : of_one_job) {
    if (options.has(name)) options.reject(name, "is for one job, and cannot go with a table");
  }
  return runs ? predict_run_table(std::string(*runs), options, invocation)
              : predict_collective_table(std::string(*collectives), options, invocation);
}

}  // namespace tutti
