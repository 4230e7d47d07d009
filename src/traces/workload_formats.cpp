#include "traces/workload_formats.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/files.hpp"
#include "io/versioned.hpp"
#include "io/yaml.hpp"
#include "logs/training_log.hpp"
#include "traces/assemble.hpp"
#include "traces/export/writers.hpp"
#include "traces/read_trace.hpp"
#include "traces/workload_file.hpp"
#include "workload/offload.hpp"
#include "workload/routed_tokens.hpp"

namespace tutti {
namespace {

void write_own_format(const Workload& workload, const std::string& path, const Cluster* /*cluster*/,
                      Warnings& /*warnings*/) {
  write_atomically(path, [&](std::ostream& out) { write_workload_file(workload, out); });
}

constexpr std::array<std::string_view, 7> export_format_names{"tutti", "aicb", "simai", "chakra",
                                                              "param", "aiob", "vidur"};
constexpr std::array export_format_writers{write_own_format,   write_aicb, write_simai, write_chakra,
                                           write_param_traces, write_aiob, write_vidur};

/// Refuses the options that would change it.
Workload as_it_is(Workload workload, const std::string& path, const ImportOptions& options) {
  if (options.gpus.value_or(workload.ranks) != workload.ranks)
    options.gpus.reject(fmt::format("{} has {} ranks", path, workload.ranks));
  const std::string rule = fmt::format("cannot change the workload in {}, which lacks nothing", path);
  for (const Given<Count>* given : {&options.dp, &options.tp, &options.pp, &options.ep, &options.step}) {
    if (*given) given->reject(rule);
  }
  if (!options.groups.empty()) fail("{}: {}", options.groups.front().citation, rule);
  if (options.input_format) options.input_format.reject(rule);
  if (options.compute_times) options.compute_times.reject(rule);
  return workload;
}

Workload workload_of_trace(const Trace& trace, const ImportOptions& options, Warnings& warnings) {
  const std::string_view kind = description_of(trace.kind);
  for (const Given<Count>* degree : {&options.dp, &options.tp, &options.pp, &options.ep}) {
    if (!*degree || trace.kind == FileKind::aicb || trace.kind == FileKind::simai) continue;
    degree->reject(fmt::format("cannot change the layout of a {}; --group gives a group's members", kind));
  }
  if (options.input_format.value_or(trace.kind) != trace.kind)
    options.input_format.reject(fmt::format("{} is of the format {}", trace.source, name_of(trace.kind)));
  return assemble(trace, options, warnings);
}

}  // namespace

Workload import_workload(const std::string& path, const ImportOptions& options, Warnings& warnings) {
  if (is_folder(path)) return workload_of_trace(read_trace(files_in(path), path, options, warnings), options, warnings);
  RecognisedFile file(path);
  if (lists_calls(file.kind()))
    return workload_of_trace(read_trace(file.input(), file.kind(), options, warnings), options, warnings);
  if (file.kind() == FileKind::document) {
    if (opens_as_workload_file(file.input().head())) return as_it_is(read_workload_file(file.input()), path, options);
    const Value document = parse_document(file.input().text(), path);
    if (is_versioned(document, "workload")) return as_it_is(read_workload_file(document, path), path, options);
  }
  if (file.kind() == FileKind::training_log) refuse_training_log(path);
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
  if (name != export_format_names.begin() && offloads(workload)) {
    warnings.add(
        fmt::format("--to {} leaves out the copies to and from the host, and the optimizer's step there", format));
    return export_workload(without_offload(workload), format, path, cluster, warnings);
  }
  if (name != export_format_names.begin() && routes_tokens(workload)) {
    warnings.add(
        fmt::format("--to {} writes DeepEP's and HybridEP's calls as plain all-to-alls, with a token's copy for each "
                    "rank; the real ones cross the network once for each node",
                    format));
  }
  export_format_writers.at(static_cast<std::size_t>(name - export_format_names.begin()))(workload, path, cluster,
                                                                                         warnings);
}

}  // namespace tutti
