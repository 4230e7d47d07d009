#include <algorithm>
#include <memory>
#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/sweep_create.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_file.hpp"
#include "io/versioned.hpp"
#include "report/sweep_report.hpp"
#include "report/table.hpp"
#include "sweep/bench_cluster.hpp"
#include "sweep/submit.hpp"

namespace tutti {
namespace {

constexpr OptionSpec sweep_runs_spec{"runs", "RUN", "Only these runs, by name or number",
                                     OptionSpec::Kind::positionals};

constexpr OptionSpec sweep_submit_specs[] = {
    sweep_folder_spec,
    sweep_runs_spec,
    {"only", "STATUS,...", "Submit the runs with these statuses, such as failed,timeout (default init)"},
    {"max_jobs", "N", "The most jobs of this sweep to run at once (default: no cap, and 1 with --local)"},
    {"local", "", "Run on this machine, without Slurm, and wait for the runs", OptionSpec::Kind::toggle},
    {"dry_run", "", "Show what would be submitted, and submit nothing", OptionSpec::Kind::toggle},
};

constexpr OptionSpec sweep_status_specs[] = {
    sweep_folder_spec, sweep_runs_spec, {"only", "STATUS,...", "List only the runs with these statuses"}};

constexpr OptionSpec sweep_cancel_specs[] = {
    sweep_folder_spec,
    sweep_runs_spec,
    {"only", "STATUS", "Cancel only those that are pending, or only those that are running"},
    {"dry_run", "", "Show what would be cancelled, and cancel nothing", OptionSpec::Kind::toggle},
};

constexpr OptionSpec sweep_report_specs[] = {
    {"folder", "FOLDER", "The sweep's folder, or one that bench_cluster made", OptionSpec::Kind::positional},
    {"warmups", "N", "Steps to drop from the start of each log (default: the sweep's, or 5)"},
};

std::string existing_sweep(const Options& options) {
  std::string folder = sweep_folder(options);
  sweep::load_settings(folder);
  return folder;
}

std::vector<sweep::Status> wanted_statuses(const Options& options) {
  std::vector<sweep::Status> statuses;
  if (!options.has("only")) return statuses;
  for (const std::string_view name : split(*options.text("only"), ',')) {
    const auto status = sweep::find_status(lower(trim(name)));
    if (!status) options.reject("only", "must be among " + join(sweep::status_names, ", "));
    statuses.push_back(*status);
  }
  return statuses;
}

// Paths are shown from the folder as the user named it.
Report sweep_status_report(const Options& options, const std::vector<sweep::Status>& statuses,
                           const std::vector<std::string>& names, Warnings& warnings) {
  const std::string folder = existing_sweep(options);
  std::string_view named = *options.text("folder");
  if (named.ends_with('/')) named.remove_suffix(1);
  sweep::SweepStatus sweep_status = sweep::look_at(folder, warnings);
  Value::Array runs;
  for (const sweep::RunStatus* status : sweep::select_runs(sweep_status, statuses, names)) {
    const std::string log = status->log();
    const bool listed = !status->array_id.empty();
    runs.push_back(Value::object(
        {{"id", status->run.id},
         {"status", name_of(status->diagnosis.status)},
         {"reason", status->diagnosis.reason},
         {"attempt", status->attempt},
         {"job", listed ? Value(fmt::format("{}_{}", status->array_id, status->run.attempts.back().index)) : Value()},
         {"log", log.empty() ? Value() : Value(std::string(named) + log.substr(folder.size()))}}));
  }
  Value counts;
  for (const std::string_view name : sweep::status_names) {
    counts.set(name, std::ranges::count(sweep_status.runs, name,
                                        [](const sweep::RunStatus& run) { return name_of(run.diagnosis.status); }));
  }
  const auto data = std::make_shared<const Value>(
      versioned("sweep-status", 1, Value::object({{"counts", std::move(counts)}, {"runs", std::move(runs)}})));
  return {.data = *data,
          .views = {{"table", [data](std::ostream& out) { print_sweep_status(*data, out); }},
                    {"csv", [data](std::ostream& out) { print_objects_csv(out, data->at("runs").as_array()); }}}};
}

Report run_sweep_status(const Options& options, Invocation& invocation) {
  return sweep_status_report(options, wanted_statuses(options), options.all("runs"), invocation.warnings);
}

Report run_sweep_submit(const Options& options, Invocation& invocation) {
  sweep::SubmitRequest request{.statuses = wanted_statuses(options),
                               .names = options.all("runs"),
                               .max_jobs = options.count("max_jobs", 1, 1'000'000).value_or(0),
                               .sbatch = sweep::sbatch_flags(options),
                               .local = options.toggle("local").value_or(false),
                               .dry_run = options.toggle("dry_run").value_or(false),
                               .progress = invocation.progress};
  if (request.statuses.empty()) request.statuses = {sweep::Status::init};
  if (std::ranges::any_of(request.statuses, sweep::is_live))
    options.reject("only", "such runs have a job already; cancel them first, and submit --only cancelled");
  for (const std::string_view name : {"partition", "account", "qos", "sbatch"}) {
    if (request.local && options.has(name)) options.reject(name, "has no use with --local");
  }
  const std::vector<sweep::Batch> batches = sweep::submit(existing_sweep(options), request);

  if (request.local && !request.dry_run && !batches.empty()) {
    Report report = sweep_status_report(options, {}, batches.front().runs, invocation.warnings);
    for (const Value& run : report.data.at("runs").as_array()) report.status |= run.at("status") != Value("completed");
    return report;
  }
  Value::Array listed;
  for (const sweep::Batch& batch : batches) {
    listed.push_back(Value::object({{"job", batch.job.empty() ? Value() : Value(batch.job)},
                                    {"command", shell_line(batch.command)},
                                    {"runs", Value::array_of(batch.runs)}}));
  }
  const Value data = versioned("sweep-submit", 1, Value::object({{"dry_run", request.dry_run}, {"batches", listed}}));
  return {.data = data, .views = {{"table", [data](std::ostream& out) { print_submission(data, out); }}}};
}

Report run_sweep_cancel(const Options& options, Invocation&) {
  const bool dry_run = options.toggle("dry_run").value_or(false);
  const std::vector<sweep::Status> statuses = wanted_statuses(options);
  if (!std::ranges::all_of(statuses, sweep::is_live)) options.reject("only", "must be pending or running");
  const std::vector<std::string> ids = sweep::cancel(existing_sweep(options), statuses, options.all("runs"), dry_run);
  return {.data = versioned("sweep-cancel", 1, Value::object({{"dry_run", dry_run}, {"runs", Value::array_of(ids)}})),
          .views = {{"table", [ids, dry_run](std::ostream& out) {
                       if (ids.empty()) out << "No such run is pending or running.\n";
                       for (const std::string& id : ids)
                         out << (dry_run ? "Would cancel " : "Cancelled ") << id << '\n';
                     }}}};
}

Report run_sweep_report(const Options& options, Invocation& invocation) {
  Warnings& warnings = invocation.warnings;
  const std::string folder = sweep_folder(options);
  sweep::Settings settings{.title = fmt::format("bench_cluster's runs in {}", *options.text("folder"))};
  const bool own = sweep::is_sweep(folder);
  if (own) settings = sweep::load_settings(folder);
  if (own && names_cluster(options)) fail("a sweep has its own cluster; such flags are for a folder of bench_cluster");
  const Cluster cluster = own ? sweep::load_sweep_cluster(folder, warnings) : load_cluster(options, warnings);
  const Count warmups =
      options.count("warmups", 0).value_or(settings.launch.count("warmups", 0).value_or(sweep::default_warmups));

  // What a row of the CSV must say for `tutti calibrate` to start from the same cluster.
  Options of_cluster{{"cluster", own ? sweep::cluster_path(folder) : cluster.device.name}};
  for (const OptionSpec& spec : cluster_option_specs()) {
    if (const auto value = options.text(spec.name)) of_cluster.set(spec.name, std::string(*value));
  }
  Value::Array runs;
  for (const sweep::RunResult& result : own ? sweep::read_results(folder, warmups, warnings)
                                            : sweep::read_bench_cluster(folder, cluster, warmups, warnings)) {
    runs.push_back(sweep::result_value(result));
    if (options.has("warmups") && (result.replayed || result.bench))
      warnings.add("--warmups does not apply to tutti's own results, which dropped their warm-up as they ran");
  }
  const auto data = std::make_shared<const Value>(versioned("sweep-report", 1,
                                                            Value::object({{"title", settings.title},
                                                                           {"cluster", describe(cluster)},
                                                                           {"cluster_options", to_value(of_cluster)},
                                                                           {"of_network", settings.of_network()},
                                                                           {"runs", std::move(runs)}})));
  return {.data = *data,
          .views = {{"table", [data](std::ostream& out) { print_sweep_report(*data, out); }},
                    {"csv", [data](std::ostream& out) { print_sweep_report_csv(*data, out); }}}};
}

}  // namespace

Command sweep_command() {
  return {
      .name = "sweep",
      .summary = "Run the best layouts on Slurm, and learn from them",
      .example =
          "tutti sweep create runs --model llama-3-8b --cluster h100 --gpus 64 --seq-len 8192 \\\n"
          "      --global-batch 128",
      .subcommands = {
          sweep_create_command(),
          {.name = "submit",
           .summary = "Submit runs as job arrays, or run them on this machine",
           .example = "tutti sweep submit runs --max-jobs 2 --only init,timeout --time-limit 45",
           .groups = {{"Sweep", sweep_submit_specs}, {"In place of the scripts' own", sweep::sbatch_option_specs()}},
           .formats = {"table", "json"},
           .run = run_sweep_submit},
          {.name = "status",
           .summary = "Show each run's status, with the reason and its log",
           .example = "tutti sweep status runs --only oom,failed",
           .groups = {{"Sweep", sweep_status_specs}},
           .run = run_sweep_status},
          {.name = "cancel",
           .summary = "Cancel this sweep's jobs, and no others",
           .example = "tutti sweep cancel runs --only pending",
           .groups = {{"Sweep", sweep_cancel_specs}},
           .formats = {"table", "json"},
           .run = run_sweep_cancel},
          {.name = "report",
           .summary = "Set each run's step time, throughput and memory beside the prediction",
           .example = "tutti sweep report runs --format csv --output runs.csv --html runs.html",
           .groups = {{"Sweep", sweep_report_specs}, {"Cluster of bench_cluster's runs", cluster_option_specs()}},
           .formats = {"table", "json", "csv", "html"},
           .run = run_sweep_report},
          sweep_refine_command()}};
}

}  // namespace tutti
