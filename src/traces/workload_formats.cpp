#include "traces/workload_formats.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/files.hpp"
#include "io/versioned.hpp"
#include "io/yaml.hpp"
#include "traces/assemble.hpp"
#include "traces/export/writers.hpp"
#include "traces/read_trace.hpp"
#include "traces/workload_file.hpp"

namespace tutti {
namespace {

void write_own_format(const Workload& workload, const std::string& path, const Cluster* /*cluster*/,
                      Warnings& /*warnings*/) {
  write_atomically(path, [&](std::ostream& out) { write_workload_file(workload, out); });
}

constexpr std::array<std::string_view, 5> export_format_names{"tutti", "aicb", "simai", "chakra", "param"};
constexpr std::array export_format_writers{write_own_format, write_aicb, write_simai, write_chakra, write_param_traces};

/// Refuses the options that would change it.
Workload as_it_is(Workload workload, const std::string& path, const Options& options) {
  if (options.count("gpus").value_or(workload.ranks) != workload.ranks)
    options.reject("gpus", fmt::format("{} has {} ranks", path, workload.ranks));
  for (const std::string_view name : {"dp", "tp", "pp", "ep", "step", "group", "input_format", "compute_times"}) {
    if (options.has(name))
      options.reject(name, fmt::format("cannot change the workload in {}, which lacks nothing", path));
  }
  return workload;
}

Workload workload_of_trace(const Trace& trace, const Options& options, Warnings& warnings) {
  const std::string_view kind = description_of(trace.kind);
  for (const std::string_view degree : {"dp", "tp", "pp", "ep"}) {
    if (!options.has(degree) || trace.kind == FileKind::aicb || trace.kind == FileKind::simai) continue;
    options.reject(degree, fmt::format("cannot change the layout of a {}; --group gives a group's members", kind));
  }
  if (const auto format = options.text("input_format"); format && lower(*format) != name_of(trace.kind))
    options.reject("input_format", fmt::format("{} is of the format {}", trace.source, name_of(trace.kind)));
  return assemble(trace, options, warnings);
}

}  // namespace

std::span<const OptionSpec> import_option_specs() {
  static constexpr OptionSpec specs[] = {
      {"step", "N", "Which of a file's steps to take, from 1 (default: the last of the usual length)"},
      {"group", "NAME=RANKS", "The members of a group that a file does not list, such as 3=0-7",
       OptionSpec::Kind::repeated},
      {"input_format", "FORMAT", "Which files to read in a folder that holds several formats"},
      {"compute_times", "FILE", "AIOB times for the layers of a SimAI workload"},
  };
  return specs;
}

Workload import_workload(const std::string& path, const Options& options, Warnings& warnings) {
  if (is_folder(path)) return workload_of_trace(read_trace(files_in(path), path, options, warnings), options, warnings);
  RecognisedFile file(path);
  if (lists_calls(file.kind()))
    return workload_of_trace(read_trace(file.input(), file.kind(), options, warnings), options, warnings);
  if (file.kind() == FileKind::document) {
    if (opens_as_workload_file(file.input().head())) return as_it_is(read_workload_file(file.input()), path, options);
    const Value document = parse_document(file.input().text(), path);
    if (is_versioned(document, "workload")) return as_it_is(read_workload_file(document, path), path, options);
  }
  fail(
      "{}: is no workload or trace; give a job's file to --from and a model's to --model, or see what `tutti "
      "inspect` makes of it",
      path);
}

std::span<const std::string_view> workload_export_formats() { return export_format_names; }

void export_workload(const Workload& workload, std::string_view format, const std::string& path, const Cluster* cluster,
                     Warnings& warnings) {
  const auto* name = std::ranges::find(export_format_names, format);
  if (name == export_format_names.end()) fail("--to {}: must be one of {}", format, join(export_format_names, ", "));
  export_format_writers.at(static_cast<std::size_t>(name - export_format_names.begin()))(workload, path, cluster,
                                                                                         warnings);
}

}  // namespace tutti
