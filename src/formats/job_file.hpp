#pragma once

#include "base/options.hpp"
#include "job/job.hpp"
#include "tutti/base/value.hpp"

// tutti's own form of a job: an object whose keys are options.

namespace tutti {

/// Options as an object, with numbers and switches typed and "set" as an object of its own.
Value to_value(const Options& options);

/// Self-contained: the model is given by its shape, and also by name if it is a preset.
Value to_job_file(const Job& job);

/// Paths in the file are taken relative to it. Throws InputError for a key that is no option.
Options read_job_file(const Value& document, const std::string& path);

}  // namespace tutti
