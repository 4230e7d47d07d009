#include <ostream>
#include <sstream>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cli/command_input.hpp"
#include "cli/commands.hpp"
#include "cli/inspected_file.hpp"
#include "cli/option_groups.hpp"
#include "inputs/cluster_file.hpp"
#include "io/versioned.hpp"
#include "job/job_options.hpp"
#include "modules/counts.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {
namespace {

constexpr int inspection_version = 1;

constexpr OptionSpec inspect_specs[] = {
    {"files", "FILE", "A file, gzipped or not; or a folder or list of per-rank files", OptionSpec::Kind::positionals},
    {"to", "FORMAT",
     "Convert a workload to --output (tutti, aicb, simai, chakra, param), or a job (job, config, megatron, deepspeed, "
     "nanotron, torchtitan)"},
    {"against", "FILE", "The earlier workload or benchmark result to compare with"},
    {"threshold", "PERCENT",
     "Fail if times or bytes exceed those of --against, or the cluster's, by more (default: 10 between benchmarks)"},
    {"op", "NAME", "The collective of a benchmark log that does not name it"},
};

/// As a fraction.
std::optional<double> threshold_of(const Options& options) {
  const auto text = options.text("threshold");
  if (!text) return {};
  const std::optional<double> share =
      parse_number(trim(text->substr(0, text->size() - (text->ends_with('%') ? 1 : 0))));
  if (!share || *share < 0) options.reject("threshold", "must be a percentage from 0, such as 5");
  return *share / 100;
}

const Workload& workload_of(const InspectedFile& file, std::string_view flag, Warnings& warnings) {
  for (const std::string& assumption : file.assumptions.messages()) warnings.add(assumption);
  if (!file.lack.empty()) fail("{}", file.lack);
  if (!file.workload) fail("{}: {} needs a workload, but this is: {}", file.source, flag, file.description);
  return *file.workload;
}

Report converted(const InspectedFile& file, ExportFormat format, const Options& options, Warnings& warnings) {
  if (format.of_job) {
    if (file.kind != "job")
      options.reject("to", fmt::format("needs a job, but {} is: {}", file.source, file.description));
    if (!file.job) fail("{}", file.lack);
    return job_export_report(*file.job, format.name, options, warnings);
  }
  return workload_export_report(workload_of(file, "--to", warnings), format.name, options, warnings);
}

bool bears_on(const InspectedFile& file, std::string_view name, const Options& options) {
  const bool is_job = file.kind == "job";
  const bool is_log = !file.runs.empty() && file.format != "tutti-bench";
  if (name == "op") return is_log;
  if (name == "gpus") return is_job || is_log || file.trace;
  if (name == "input_format") return file.trace && lower(*options.text(name)) == file.format;
  if (name == "dp" || name == "tp" || name == "pp" || name == "ep")
    return is_job || file.format == "aicb" || file.format == "simai";
  if (find_spec(import_option_specs(), name) != nullptr) return file.trace.has_value();
  if (find_spec(model_option_specs(), name) != nullptr) return is_job || file.model;
  if (find_spec(job_option_specs(), name) != nullptr) return is_job;
  if (find_spec(cluster_option_specs(), name) == nullptr) return true;
  return is_job || options.has("to") || (!file.runs.empty() && !options.has("against"));
}

void warn_of_idle_options(const InspectedFile& file, const InspectedFile* other, const Options& options,
                          Warnings& warnings) {
  for (const Options::Entry& entry : options.entries()) {
    if (bears_on(file, entry.name, options) || (other != nullptr && bears_on(*other, entry.name, options))) continue;
    warnings.add(fmt::format("{} has no bearing here on {} ({})", flag_of(entry.name), file.source, file.description));
  }
}

Inspection compared(const InspectedFile& file, const std::string& other_path, const Options& options,
                    Warnings& warnings) {
  constexpr double default_threshold = 0.1;
  const std::optional<double> threshold = threshold_of(options);
  const InspectedFile other = read_inspected({&other_path, 1}, options, warnings);
  warn_of_idle_options(file, &other, options, warnings);
  if (file.runs.empty() != other.runs.empty()) {
    options.reject("against", fmt::format("cannot compare {} with {}", file.description, other.description));
  }
  if (!file.runs.empty())
    return compare_benchmarks(file.runs, other.runs, threshold.value_or(default_threshold), warnings);
  return compare_workloads(workload_of(file, "--against", warnings), workload_of(other, "--against", warnings),
                           threshold);
}

Inspection summarised(const InspectedFile& file, const Options& options, Warnings& warnings) {
  if (!file.runs.empty()) {
    const std::optional<Cluster> cluster = optional_cluster(options, warnings);
    return inspect_benchmarks(file.runs, cluster ? &*cluster : nullptr, threshold_of(options), warnings);
  }
  if (options.has("threshold")) options.reject("threshold", "needs --against");
  if (file.model) return inspect_model(*file.model);
  if (file.compute_times) return inspect_compute_times(*file.compute_times);
  Inspection result = file.trace      ? inspect_trace(*file.trace)
                      : file.workload ? inspect_workload(*file.workload)
                                      : Inspection();
  if (!file.settings.is_null()) {
    Inspection settings = inspect_settings("settings", file.settings);
    if (file.job) settings.add_layers(file.job->model);
    result.text.insert(0, settings.text);
    result.data.set("settings", file.settings);
    result.rows = settings.rows;
  }
  if (file.job) result.data.set("parameters", parameter_count(file.job->model));
  if (file.kind != "workload" && file.kind != "job") return result;
  result.data.set("runnable", file.workload.has_value());
  result.data.set("lacks", file.lack.empty() ? Value() : file.lack);
  result.data.set("assumptions", Value::array_of(file.assumptions.messages()));
  if (!file.lack.empty()) result.add_line("It cannot be predicted, replayed or converted as it is. " + file.lack);
  return result;
}

Report run_inspect(const Options& options, Invocation& invocation) {
  const std::vector<std::string> paths = options.all("files");
  if (paths.empty() && !options.has("model")) fail("inspect needs a file or a folder, or --model");
  const auto against = options.text("against");
  if (against && options.has("to")) options.reject("to", "cannot be combined with --against");
  if (options.has("threshold") && options.has("to")) options.reject("threshold", "cannot be combined with --to");
  invocation.progress("reading");
  const InspectedFile file = paths.empty() ? inspected_named_model(options, invocation.warnings)
                                           : read_inspected(paths, options, invocation.warnings);
  if (!against) warn_of_idle_options(file, nullptr, options, invocation.warnings);
  if (const auto format = export_format_of(options)) return converted(file, *format, options, invocation.warnings);

  Inspection result = against ? compared(file, std::string(*against), options, invocation.warnings)
                              : summarised(file, options, invocation.warnings);
  Report report{
      .data = versioned(against ? "comparison" : "inspection", inspection_version,
                        Value::object({{"file", file.source}, {"kind", file.kind}, {"file_format", file.format}})),
      .status = result.failed ? 1 : 0};
  if (against) report.data.set("against", *against);
  for (const auto& [key, value] : result.data.as_object()) report.data.set(key, value);
  std::ostringstream head;
  print_wrapped(head,
                against ? fmt::format("{} against {}", file.source, *against)
                        : fmt::format("{}: {}", file.source, file.description),
                "  ");
  if (result.text.ends_with("\n\n")) result.text.pop_back();
  report.views = {{"table", [text = head.str() + result.text](std::ostream& out) { out << text; }},
                  {"csv", [rows = std::move(result.rows)](std::ostream& out) { rows.print_csv(out); }}};
  return report;
}

}  // namespace

Command inspect_command() {
  return {.name = "inspect",
          .summary = "Say what is in a file, convert it, or compare it with another",
          .example = "tutti inspect all_reduce.log --cluster h100",
          .groups = with_job_and_cluster({{"Inspection", inspect_specs}, {"What a file lacks", import_option_specs()}}),
          .run = run_inspect};
}

}  // namespace tutti
