#include "api/predict.hpp"

#include <algorithm>

#include "api/input.hpp"
#include "frameworks/common/finetuning.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_source.hpp"
#include "inputs/kernel_table.hpp"
#include "job/job_options.hpp"
#include "predict/cluster_warnings.hpp"
#include "traces/perfetto.hpp"

namespace tutti::api {
namespace {

Timeline read_timeline(OptionReader& in) {
  static constexpr std::string_view details[] = {"blocks", "operations"};
  if (!in.has("timeline")) in.refuse_any({"timeline_detail"}, "needs --timeline FILE");
  return {.path = in.path({"timeline", "FILE", "Also write the predicted step as a Perfetto trace"}).value_or(""),
          .detail = in.choice(
              {"timeline_detail", "KIND",
               "What --timeline shows: blocks (forward and backward passes) or operations (every kernel and call)"},
              details, Detail::blocks)};
}

struct TablePaths {
  Given<std::string> runs;
  Given<std::string> calibrate_on;
  Given<std::string> collectives;
  Given<std::string> kernels;
};

TablePaths read_table_paths(OptionReader& in) {
  TablePaths paths{
      .runs =
          in.path({"runs", "FILE",
                   "Predict each row of a CSV table whose columns are options; other flags fill in what rows lack"}),
      .calibrate_on =
          in.path({"calibrate_on", "FILE",
                   "Before predicting, calibrate on a table like that of --runs, with a measured step_time_s"}),
      .collectives =
          in.path({"collectives", "FILE", "Predict each row of a CSV table with op, bytes, gpus and ranks_per_node"}),
      .kernels = in.path({"kernel_table", "FILE", "Predict each row of a CSV table of kernels, as timed alone"})};
  if (paths.runs && paths.collectives) in.note("give either --runs or --collectives");
  if (paths.runs || paths.collectives) in.refuse_any({"kernel_table"}, "cannot go with another table");
  if (!paths.runs) {
    in.refuse_any({"calibrate_on"},
                  "needs --runs; for one job, write a cluster file with `tutti calibrate RUNS.csv --save FILE`");
  }
  return paths;
}

PredictRequest read_tables(const TablePaths& paths, OptionReader& in, Warnings& warnings) {
  constexpr std::string_view of_one_job = "is for one job, and cannot go with a table";
  in.refuse_any({"html", "timeline", "timeline_detail"}, of_one_job);
  in.refuse_group(specs_of<read_budget>(), of_one_job);
  in.refuse_group(workload_source_group().options, of_one_job);
  for (const auto specs : {job_option_specs(), model_option_specs()}) {
    for (const OptionSpec& spec : specs) {
      if (paths.collectives && spec.name != "gpus") in.refuse_any({spec.name}, "has no bearing on --collectives");
      if (paths.kernels && std::ranges::count(kernel_columns, spec.name) == 0) {
        in.refuse_any({spec.name}, "has no bearing on --kernel-table");
      }
    }
  }
  in.finish();
  if (paths.kernels) return KernelTable{read_kernel_table(*paths.kernels, in.options(), warnings)};
  if (!paths.runs) return CollectiveTable{read_collective_table(*paths.collectives, in.options(), warnings)};
  RunTable table{read_run_table(*paths.runs, in.options(), warnings)};
  if (paths.calibrate_on) table.measured = read_run_table(*paths.calibrate_on, in.options(), warnings);
  return table;
}

}  // namespace

const OptionGroups& predict_options() {
  static const OptionGroups groups = with_job_and_cluster({workload_source_group(),
                                                           {"Time and cost", specs_of<read_budget>()},
                                                           {"Timeline", specs_of<read_timeline>()},
                                                           {"Tables", specs_of<read_table_paths>()}});
  return groups;
}

PredictRequest read_predict(const Options& given, Warnings& warnings) {
  OptionReader in(given);
  check_values(in, predict_options());
  const TablePaths tables = read_table_paths(in);
  if (tables.runs || tables.collectives || tables.kernels) return read_tables(tables, in, warnings);
  StepRequest request{.timeline = read_timeline(in)};
  std::optional<Job> load;
  in.attempt([&] {
    const Options options = with_source(given, warnings);
    if (serves(options)) {
      in.refuse_group(specs_of<read_budget>(), "is an option of training");
    } else {
      in.attempt([&] { request.budget = read_options(options, read_budget); });
    }
    if (serves(options) && !options.has("phase") && !options.has("workload")) {
      in.refuse_any({"timeline"}, "draws one step, and needs --phase in place of a load");
      in.attempt([&] { load = load_job(options, warnings); });
    } else {
      in.attempt([&] { request.input = load_input(options, warnings); });
    }
    request.cluster = load_cluster(options, warnings);
  });
  in.finish();
  if (load) return LoadRequest{std::move(*load), std::move(request.cluster)};
  return request;
}

PredictResult predict(StepRequest request, Context& context) {
  const Workload& workload = *request.input.workload;
  const Cluster& cluster = request.cluster;
  if (const auto& job = request.input.job; cluster.host_is_device && job && job->framework == "fsdp2" && job->overlap)
    context.warnings.add("FSDP2 overlaps by means of streams, which a CPU does not have: add --no-overlap");
  const CostModel costs = costs_for(workload, cluster);
  Prediction prediction = tutti::predict(workload, costs, memory_peaks(workload));
  warn_of_cluster(prediction, cluster, context.warnings);
  if (auto fault = request.input.job ? check_precision(*request.input.job, cluster.device) : std::nullopt)
    context.warnings.add(std::move(fault->message));
  if (const auto& job = request.input.job;
      job && loads_whole_model(*job) && !fits_in_memory(costs, quantised_model_bytes(*job)))
    context.warnings.add("this job will run out of memory while it loads, whether or not its steps fit");
  std::vector<GroupTraffic> traffic = traffic_by_group(workload, costs);
  const ComputeSplit compute = compute_by_kind(workload, costs, prediction);
  if (const auto& [path, detail] = request.timeline; !path.empty())
    write_perfetto(predict_timeline(workload, cluster, detail), path);
  std::optional<TrainingTime> training;
  if (const auto& job = request.input.job; request.budget.is_given())
    training = training_time(request.budget, job ? &*job : nullptr, prediction, cluster);
  PredictResult result{std::move(request.input),
                       std::move(request.cluster),
                       std::move(prediction),
                       std::move(traffic),
                       compute,
                       training};
  const bool has_shapes = compute[static_cast<std::size_t>(ComputeKind::measured)] == 0;
  std::optional<Workload> padded;
  if (const auto& job = result.input.job; job && request.budget.mean_length)
    padded = padded_workload(*job, *request.budget.mean_length);
  const Workload& usual = padded ? *padded : workload;
  result.upgrades = upgrades_of(result.cluster, workload.ranks, has_shapes, [&](const Cluster& changed) {
    return predict_step_time_s(usual, costs_for(usual, changed));
  });
  if (result.input.job && result.input.job->mode != Mode::train) add_cache(result);
  return result;
}

PredictOutcome predict(PredictRequest request, Context& context) {
  return std::visit([&](auto& held) -> PredictOutcome { return predict(std::move(held), context); }, request);
}

}  // namespace tutti::api
