#include "cli/command_input.hpp"

#include <sstream>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "frameworks/framework.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/job_export.hpp"
#include "inputs/job_source.hpp"
#include "report/job_text.hpp"
#include "report/table.hpp"
#include "traces/workload_formats.hpp"
#include "workload/check.hpp"

namespace tutti {

CommandInput load_input(const Options& given, Warnings& warnings) {
  CommandInput input{.options = given.has("workload") ? given : with_job_source(given, warnings)};
  if (const auto path = given.text("workload")) {
    input.workload = load_workload(input.options, warnings);
    if (const auto fault = find_fault(input.workload)) fail("{}: {}", *path, *fault);
  } else {
    input.job = load_job(input.options, warnings);
    input.workload = make_workload(*input.job, warnings);
  }
  return input;
}

std::string input_title(const CommandInput& input) {
  const Count ranks = input.workload.ranks;
  if (const auto& job = input.job) return job_title(job->model, job->framework, {&ranks, 1}, batch_text(*job));
  return fmt::format("{}: a workload of {}", *input.options.text("workload"), counted(ranks, "rank"));
}

std::string input_text(const CommandInput& input) {
  std::ostringstream out;
  print_wrapped(out, input_title(input), "  ");
  if (input.job) print_wrapped(out, layout_text(*input.job), "  ");
  return out.str();
}

std::optional<ExportFormat> export_format_of(const Options& options) {
  std::vector<std::string_view> formats(workload_export_formats().begin(), workload_export_formats().end());
  const std::size_t first_of_job = formats.size();
  formats.insert(formats.end(), job_export_formats().begin(), job_export_formats().end());
  const auto chosen = options.choice("to", formats);
  if (!chosen) return std::nullopt;
  return ExportFormat{formats[*chosen], *chosen >= first_of_job};
}

Report workload_export_report(const Workload& workload, std::string_view format, const Options& options,
                              Warnings& warnings) {
  if (!options.has("output")) options.reject("to", "needs --output, the file or folder to write");
  const std::string path(*options.text("output"));
  const std::optional<Cluster> cluster = optional_cluster(options, warnings);
  export_workload(workload, format, path, cluster ? &*cluster : nullptr, warnings);
  return {.data = Value::object({{"output", path}}),
          .views = {{"table", [path](std::ostream& out) { out << "Wrote " << path << '\n'; }}},
          .exported = true};
}

Report job_export_report(const Job& job, std::string_view format, const Options& options, Warnings& warnings) {
  const Count node_gpus = names_cluster(options) ? load_cluster(options, warnings).gpus_per_node : usual_node_gpus;
  const std::string text = export_job(job, format, warnings, node_gpus);
  return {.data = Value::object({{"text", text}}), .views = {{"table", [text](std::ostream& out) { out << text; }}}};
}

}  // namespace tutti
