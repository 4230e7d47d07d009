#include "api/sweep_create.hpp"

#include <algorithm>

#include "api/search_input.hpp"
#include "base/text.hpp"
#include "inputs/cluster_file.hpp"
#include "measure/bench/plan.hpp"
#include "report/plan_report.hpp"
#include "sweep/refine.hpp"

namespace tutti::api {
namespace {

bool read_dry_run(OptionReader& in) {
  return in.toggle({"dry_run", "", "Show the new runs and their cost, but add none to the sweep"}, false);
}

SweepCreateRequest read_create_options(OptionReader& in) {
  constexpr Count default_top = 10;
  SweepCreateRequest request{.folder = read_sweep_folder(in)};
  const auto top =
      read_top(in, "Take the N fastest layouts (default: 10), or all that fit. With a list for --gpus, of each count");
  request.settings.bench = sweep::read_bench_ops(in);
  if (!request.settings.of_network()) request.settings.top = top.value_or(default_top);
  request.nodes =
      in.counts({"nodes", "N,N,...", "Node counts to run a --bench sweep on"}, {1, max_gpus}).value_or(request.nodes);
  request.dry_run = read_dry_run(in);
  return request;
}

SweepRefineRequest read_refine_options(OptionReader& in) {
  return {.folder = read_sweep_folder(in),
          .top = read_top(
              in, "Add any of the N fastest layouts that the sweep lacks (default: as when the sweep was created)"),
          .dry_run = read_dry_run(in)};
}

// The model goes by its shape, so that a later refine does not depend on files elsewhere.
Options self_contained_search(const SearchInput& input) {
  Options search = input.model.options;
  for (const Options::Entry& entry : input.spelled.entries()) {
    for (const auto specs : {job_option_specs(), search_option_specs()}) {
      if (find_spec(specs, entry.name) != nullptr) search.add(entry.name, entry.value, entry.origin);
    }
  }
  return search;
}

void read_layout_sweep(OptionReader& in, SweepCreateRequest& request, Warnings& warnings) {
  in.refuse_any({"nodes"}, "is for a network sweep, with --bench; layouts take --gpus");
  in.attempt([&] {
    const SearchInput input = load_search_input(in.options(), warnings);
    if (input.file) {
      if (in.says("framework", "all"))
        in.refuse("framework", "a sweep runs one framework of such a file; tutti plan compares them");
      warnings.add(fmt::format("a sweep takes the file's job under {}, and may hold layouts that {} cannot run",
                               input.search.job.framework, input.file->program()));
    }
    request.cluster = input.cluster;
    request.model_name = input.model.name;
    request.settings.line_rate_stated = input.spelled.has("network_gbps");
    request.settings.search = self_contained_search(input);
    request.search = sweep::stored_search(request.settings, warnings);
  });
}

void read_network_sweep(OptionReader& in, SweepCreateRequest& request, Warnings& warnings) {
  constexpr std::string_view no_use = "has no use in a network sweep";
  if (!in.has("nodes")) in.refuse("bench", "needs the node counts, such as --nodes 1,2,4,8");
  for (const std::string_view op : split(*request.settings.bench, ',')) {
    if (find_bench_op(op) == nullptr) in.refuse("bench", "must be operations that tutti bench --help lists");
  }
  for (const auto specs : {job_option_specs(), model_option_specs(), search_option_specs()}) {
    in.refuse_group(specs, no_use);
  }
  in.refuse_any({"top", "template"}, no_use);
  in.attempt([&] { request.cluster = load_cluster(in.options(), warnings); });
  request.settings.line_rate_stated = in.has("network_gbps");
}

sweep::AddedRuns add_runs_to(const SweepFolder& folder, const sweep::Settings& settings, const Cluster& cluster,
                             std::vector<sweep::NewRun> runs, bool dry_run, Warnings& warnings) {
  if (!runs.empty()) runs = sweep::add_runs(folder.path, settings, cluster, std::move(runs), dry_run);
  if (std::ranges::any_of(runs, &sweep::NewRun::is_too_short))
    warnings.add("--time-limit is shorter than some runs' predicted steps");
  return {.folder = folder.named,
          .title = settings.title,
          .cluster = cluster,
          .of_network = settings.of_network(),
          .batch_searched = settings.batch_searched(),
          .dry_run = dry_run,
          .runs = std::move(runs)};
}

}  // namespace

const OptionGroups& sweep_create_options() {
  static const OptionGroups groups = with_search({{"Sweep", specs_of<read_create_options>()},
                                                  {"Command", specs_of<sweep::read_command_options>()},
                                                  {"Slurm", specs_of<sweep::read_slurm_options>()}});
  return groups;
}

SweepCreateRequest read_sweep_create(const Options& given, Warnings& warnings) {
  OptionReader in(given);
  check_values(in, sweep_create_options());
  SweepCreateRequest request = read_create_options(in);
  sweep::read_launch_settings(in, request.settings);
  (request.settings.of_network() ? read_network_sweep : read_layout_sweep)(in, request, warnings);
  in.finish();
  return request;
}

sweep::AddedRuns sweep_create(SweepCreateRequest request, Context& context) {
  Warnings& warnings = context.warnings;
  sweep::Settings& settings = request.settings;
  const Cluster& cluster = request.cluster;
  std::vector<sweep::NewRun> runs;
  if (settings.of_network()) {
    settings.title = "tutti bench " + *settings.bench;
    runs = sweep::network_runs(settings, cluster, request.nodes, warnings);
  } else {
    const sweep::Search& search = request.search;
    const std::vector<PlannedLayout> best =
        sweep::best_layouts(search, cluster, showing_progress({.top = settings.top}, context), warnings);
    Job titled = best.front().job;
    titled.model.name = request.model_name;
    settings.title = search_title(titled, search.gpu_counts, search.options.any_framework, settings.batch_searched());
    runs = sweep::layout_runs(settings, cluster, best, warnings);
  }
  if (!request.dry_run) sweep::open_sweep(request.folder.path, settings, cluster, warnings);
  return add_runs_to(request.folder, settings, cluster, std::move(runs), request.dry_run, warnings);
}

const OptionGroups& sweep_refine_options() {
  static const OptionGroups groups{{"Sweep", specs_of<read_refine_options>()}};
  return groups;
}

SweepRefineRequest read_sweep_refine(const Options& given) {
  OptionReader in(given);
  SweepRefineRequest request = read_refine_options(in);
  if (!request.folder.path.empty()) in.attempt([&] { request.settings = sweep::load_settings(request.folder.path); });
  if (request.settings.of_network()) in.refuse_any({"top"}, "has no use in a network sweep");
  in.finish();
  return request;
}

sweep::AddedRuns sweep_refine(const SweepRefineRequest& request, Context& context) {
  Warnings& warnings = context.warnings;
  const sweep::Settings& settings = request.settings;
  const auto results = sweep::read_results(request.folder.path, settings.command.warmups, warnings);

  // Always from the first cluster, so that no run counts twice.
  const Cluster before = sweep::load_sweep_cluster(request.folder.path, warnings);
  CalibrationResult calibration{.before = before, .after = before, .file = request.folder.named + "/calibrated.yaml"};
  const Cluster& cluster = calibration.after;
  calibration.stages = sweep::calibrate_on_results(settings, calibration.after, results, warnings);
  save_cluster(cluster, calibration.file);

  std::vector<sweep::NewRun> runs;
  if (!settings.of_network()) {
    const SearchSettings search = showing_progress({.top = request.top.value_or(settings.top)}, context);
    runs = sweep::layout_runs(settings, cluster,
                              sweep::best_after_results(settings, cluster, results, search, warnings), warnings);
  }
  sweep::AddedRuns added = add_runs_to(request.folder, settings, cluster, std::move(runs), request.dry_run, warnings);
  added.calibration = std::move(calibration);
  return added;
}

}  // namespace tutti::api
