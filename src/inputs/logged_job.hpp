#pragma once

#include "base/warnings.hpp"
#include "job/job.hpp"
#include "logs/training_log.hpp"

namespace tutti {

/// The options of the job that wrote the log. `given` may supply what it lacks. Throws InputError unless it is
/// Megatron's and lists its arguments.
Options read_logged_job(const TrainingLog& log, std::string_view source, const Options& given, Warnings& warnings);

/// The given options, with the log's job as their --from if it holds one and they name no other.
Options with_logged_job(const TrainingLog& log, const std::string& source, Options given, Warnings& warnings);

/// Empty if the log agrees with the job, as far as its three digits tell.
std::string disagreement(const LoggedStep& step, const Job& job);

}  // namespace tutti
