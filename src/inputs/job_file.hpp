#pragma once

#include "base/options.hpp"
#include "job/job.hpp"
#include "tutti/base/value.hpp"

// tutti's own form of a job: an object whose keys are options.

namespace tutti {

inline constexpr int job_file_version = 2;

/// Options as an object, with numbers and switches typed and "set" as an object of its own.
Value to_value(const Options& options);

/// The model's options as an object. layer_types is a map from each type's name to its blocks, each a map of its kind
/// and keys.
Value shape_value(const Model& model);

/// The option layer_types from that map, in which a block, a type or the whole may also be text. Throws InputError,
/// naming `origin`, for another structure; kinds and keys are checked when the model is made.
std::string layer_types_text(const Value& types, const std::string& origin);

/// Brings options that were stored under an earlier version of job files up to date.
void migrate_job_options(Options& options, Count version);

/// Self-contained: the model is given by its shape, and also by name if it is a preset.
Value to_job_file(const Job& job);

/// Paths in the file are taken relative to it. Throws InputError for a key that is no option.
Options read_job_file(const Value& document, const std::string& path);

}  // namespace tutti
