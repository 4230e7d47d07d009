#pragma once

#include <iosfwd>
#include <optional>

#include "cli/command.hpp"
#include "job/job.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// What a command works on: a job with its workload, or a workload from a file.
struct CommandInput {
  Options options;  ///< With those of --from.
  std::optional<Job> job;
  Workload workload;
};

/// Throws InputError if a workload from a file has a fault.
CommandInput load_input(const Options& given, Warnings& warnings);

/// The model, the GPUs and the batch, or the file.
std::string input_title(const CommandInput& input);
/// The lines that open a report: the title and the layout.
std::string input_text(const CommandInput& input);

/// What --to names.
struct ExportFormat {
  std::string_view name;
  bool of_job = false;  ///< And otherwise of a workload.
};

/// Nothing without --to. Throws InputError, listing the formats of both kinds, for an unknown one.
std::optional<ExportFormat> export_format_of(const Options& options);

/// Writes the workload to --output in one of `workload_export_formats()`, and reports that.
Report workload_export_report(const Workload& workload, std::string_view format, const Options& options,
                              Warnings& warnings);

/// A report that is the job in one of `job_export_formats()`.
Report job_export_report(const Job& job, std::string_view format, const Options& options, Warnings& warnings);

}  // namespace tutti
