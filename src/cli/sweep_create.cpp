#include "cli/sweep_create.hpp"

#include <algorithm>
#include <memory>
#include <ostream>

#include "api/option_groups.hpp"
#include "api/search_input.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "inputs/cluster_file.hpp"
#include "io/versioned.hpp"
#include "job/job_options.hpp"
#include "measure/bench/plan.hpp"
#include "report/calibration_report.hpp"
#include "report/plan_report.hpp"
#include "report/sweep_report.hpp"
#include "report/table.hpp"
#include "sweep/create.hpp"
#include "sweep/disk.hpp"
#include "sweep/refine.hpp"

namespace tutti {
namespace {

constexpr OptionSpec sweep_dry_spec{"dry_run", "", "Show the runs and their cost, but add none",
                                    OptionSpec::Kind::toggle};

constexpr OptionSpec sweep_create_specs[] = {
    sweep_folder_spec,
    {"top", "N", "Take the N fastest layouts (default 10), or all that fit. With a list for --gpus, of each count"},
    {"bench", "OPS", "A network sweep instead: tutti bench of these operations, such as all_reduce,all_gather"},
    {"nodes", "N,N,...", "The node counts of a network sweep"},
    sweep_dry_spec,
};

constexpr OptionSpec sweep_refine_specs[] = {
    sweep_folder_spec,
    {"top", "N", "Add those of the N fastest layouts that the sweep lacks (default: as at its creation), or all"},
    sweep_dry_spec,
};

Value new_runs_data(const Options& options, const sweep::Settings& settings, const Cluster& cluster,
                    const Value::Array& records) {
  Value::Array runs;
  double hours = 0;
  double most_hours = 0;
  for (const Value& record : records) {
    const double gpu_hours_per_s = record.at("held_gpus").as_number() / 3600;
    Value& run = runs.emplace_back();
    for (const std::string_view key : {"id", "gpus", "nodes", "time_limit_s"}) run.set(key, record.at(key));
    most_hours += gpu_hours_per_s * record.at("time_limit_s").as_number();
    if (settings.of_network()) continue;
    for (const auto& [key, value] : record.at("prediction").as_object()) run.set(key, value);
    hours += gpu_hours_per_s * record.at("steps_s").as_number();
    if (record.at("steps_s").as_number() > record.at("time_limit_s").as_number()) run.set("too_short", true);
  }
  return Value::object({{"folder", *options.text("folder")},
                        {"title", settings.title},
                        {"cluster", describe(cluster)},
                        {"dry_run", options.toggle("dry_run").value_or(false)},
                        {"gpu_hours", settings.of_network() ? Value() : Value(hours)},
                        {"most_gpu_hours", most_hours},
                        {"runs", std::move(runs)}});
}

Report new_runs_report(std::string_view kind, const Value& content, Warnings& warnings) {
  const auto data = std::make_shared<const Value>(versioned(kind, 1, content));
  for (const Value& run : data->at("runs").as_array()) {
    if (run.find("too_short") != nullptr) warnings.add("--time-limit is shorter than some runs' predicted steps");
  }
  return {.data = *data,
          .views = {{"table",
                     [data](std::ostream& out) {
                       if (const Value* calibration = data->find("calibration")) {
                         print_calibration(out, *calibration);
                         if (data->at("gpu_hours").is_null()) return;
                         out << '\n';
                       }
                       print_new_runs(*data, out);
                     }},
                    {"csv", [data](std::ostream& out) { print_objects_csv(out, data->at("runs").as_array()); }}}};
}

// The model goes by its shape, so that a later refine does not depend on files elsewhere.
Options self_contained_search(const api::SearchInput& input) {
  Options search = input.model.options;
  for (const Options::Entry& entry : input.spelled.entries()) {
    for (const auto specs : {job_option_specs(), search_option_specs()}) {
      if (find_spec(specs, entry.name) != nullptr) search.add(entry.name, entry.value, entry.origin);
    }
  }
  return search;
}

void check_network_sweep(const Options& given) {
  if (!given.has("nodes")) given.reject("bench", "needs the node counts, such as --nodes 1,2,4,8");
  for (const std::string_view op : split(*given.text("bench"), ',')) {
    if (find_bench_op(op) == nullptr) given.reject("bench", "must be operations that tutti bench --help lists");
  }
  for (const auto specs : {job_option_specs(), model_option_specs(), search_option_specs()}) {
    for (const OptionSpec& spec : specs) {
      if (given.has(spec.name)) given.reject(spec.name, "has no use in a network sweep");
    }
  }
  for (const std::string_view name : {"top", "template"}) {
    if (given.has(name)) given.reject(name, "has no use in a network sweep");
  }
}

SearchSettings search_settings(const Options& options, Count default_top, Invocation& invocation) {
  const auto top = read_options(options, [](OptionReader& in) { return api::read_top(in, ""); });
  return api::showing_progress({.top = top.value_or(default_top)}, invocation);
}

Report run_sweep_create(const Options& given, Invocation& invocation) {
  constexpr Count default_top = 10;
  Warnings& warnings = invocation.warnings;
  const std::string folder = sweep_folder(given);
  const bool dry_run = given.toggle("dry_run").value_or(false);
  sweep::Settings settings = sweep::read_launch_settings(given);
  Cluster cluster;
  std::vector<sweep::NewRun> runs;
  if (settings.of_network()) {
    check_network_sweep(given);
    cluster = load_cluster(given, warnings);
    settings.line_rate_stated = given.has("network_gbps");
    settings.title = "tutti bench " + std::string(*given.text("bench"));
    runs = sweep::network_runs(settings, cluster, given.counts("nodes", 1, max_gpus), warnings);
  } else {
    if (given.has("nodes")) given.reject("nodes", "is for a network sweep, with --bench; layouts take --gpus");
    const api::SearchInput input = api::load_search_input(given, warnings);
    const SearchSettings search = search_settings(given, default_top, invocation);
    cluster = input.cluster;
    settings.line_rate_stated = input.spelled.has("network_gbps");
    settings.search = self_contained_search(input);
    settings.top = search.top;
    const std::vector<PlannedLayout> best = sweep::best_layouts(settings.search, cluster, search, warnings);
    settings.title = search_title(best.front().job, input.gpu_counts, input.search.any_framework,
                                  input.search.limits.batch_tokens.has_value());
    runs = sweep::layout_runs(settings, cluster, best, warnings);
  }
  if (!dry_run) sweep::open_sweep(folder, settings, cluster, warnings);
  const Value::Array added = sweep::add_runs(folder, settings, cluster, std::move(runs), dry_run);
  return new_runs_report("sweep-create", new_runs_data(given, settings, cluster, added), warnings);
}

Report run_sweep_refine(const Options& options, Invocation& invocation) {
  Warnings& warnings = invocation.warnings;
  const std::string folder = sweep_folder(options);
  const bool dry_run = options.toggle("dry_run").value_or(false);
  const sweep::Settings settings = sweep::load_settings(folder);
  if (settings.of_network() && options.has("top")) options.reject("top", "has no use in a network sweep");
  const SearchSettings search = search_settings(options, settings.top, invocation);
  const auto results =
      sweep::read_results(folder, settings.launch.count("warmups", 0).value_or(sweep::default_warmups), warnings);

  // Always from the first cluster, so that no run counts twice.
  const Cluster before = sweep::load_sweep_cluster(folder, warnings);
  Cluster cluster = before;
  const std::vector<CalibrationStage> stages = sweep::calibrate_on_results(settings, cluster, results, warnings);
  const std::string saved = std::string(*options.text("folder")) + "/calibrated.yaml";
  save_cluster(cluster, saved);

  Value::Array added;
  if (!settings.of_network()) {
    const std::vector<PlannedLayout> best = sweep::best_after_results(settings, cluster, results, search, warnings);
    added = sweep::add_runs(folder, settings, cluster, sweep::layout_runs(settings, cluster, best, warnings), dry_run);
  }
  Value data = new_runs_data(options, settings, cluster, added);
  return new_runs_report("sweep-refine", data.set("calibration", calibration_data(before, cluster, stages, saved)),
                         warnings);
}

}  // namespace

std::string sweep_folder(const Options& options) {
  const std::string folder(options.text("folder").value_or(""));
  if (folder.empty()) fail("the sweep's folder is missing: give it after the subcommand");
  return sweep::absolute_path(folder);
}

Command sweep_create_command() {
  return {.name = "create",
          .summary = "Write a folder for each of the best layouts, with its config, Slurm script and prediction",
          .example =
              "tutti sweep create runs --model llama-3-70b --cluster h100 --gpus 512 --seq-len 8192 \\\n"
              "    --global-batch 1024 --top 10 --program Megatron-LM/pretrain_gpt.py --partition train",
          .groups = api::with_search({{"Sweep", sweep_create_specs},
                                      {"Command", sweep::command_option_specs()},
                                      {"Slurm", sweep::slurm_option_specs()}}),
          .run = run_sweep_create};
}

Command sweep_refine_command() {
  return {.name = "refine",
          .summary = "Calibrate on the results, plan again, and add the layouts that now look best",
          .example = "tutti sweep refine runs --top 5",
          .groups = {{"Sweep", sweep_refine_specs}},
          .run = run_sweep_refine};
}

}  // namespace tutti
