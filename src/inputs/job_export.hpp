#pragma once

#include <span>
#include <string>

#include "base/warnings.hpp"
#include "job/job.hpp"

namespace tutti {

/// The names that --to takes for a job. "config" stands for the format of the job's own framework, or else for
/// the job file.
std::span<const std::string_view> job_export_formats();

inline constexpr Count usual_node_gpus = 8;

/// The whole file; a launch script fills nodes of `node_gpus`. Throws InputError if the format belongs to another
/// framework than the job's.
std::string export_job(const Job& job, std::string_view format, Warnings& warnings, Count node_gpus = usual_node_gpus);

/// Why the framework would not start the job, if so. Throws InputError if the format has no place for one of its
/// options.
Warnings export_warnings(const Job& job, std::string_view format);

/// The file with the notes as comments at its top. They are also added to `warnings`.
std::string with_header(std::string text, const Warnings& notes, Warnings& warnings);

}  // namespace tutti
