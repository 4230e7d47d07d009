#pragma once

#include <span>

#include "job/job.hpp"

namespace tutti {

inline constexpr Count max_gpus = Count{1} << 24;

/// The options of a job, apart from its model and cluster.
std::span<const OptionSpec> job_option_specs();

/// What a framework does when the job does not say.
struct JobDefaults {
  int zero_stage = 0;
  bool overlap = false;
  bool fp32_weights = false;  ///< Weights are stored as fp32 whatever type is computed in.
};

/// Reads the options and derives those left out. Only single values are checked: see `check_layout`.
Job read_job_options(const Options& options, Model model, std::string_view framework, const JobDefaults& defaults);

/// The options, without the model's, from which the same job is made again.
Options options_of(const Job& job);

/// Options as the words of a command line. `specs` tells which are switches.
std::vector<std::string> command_words(const Options& options, std::span<const OptionSpec> specs);

}  // namespace tutti
