#pragma once

#include <span>

#include "job/job.hpp"

namespace tutti {

/// The options of a job, apart from its model and cluster.
std::span<const OptionSpec> job_option_specs();

/// What a framework does when the job does not say.
struct JobDefaults {
  int zero_stage = 0;
  bool overlap = false;
  bool fp32_weights = false;  ///< Weights are stored as fp32 whatever type is computed in.
};

/// Takes the "set" entries out of the options, and gives them by their own names, each with an origin. Of entries with
/// one name, the last counts.
Options take_settings(Options& options);
/// Adds a "set" entry.
void add_setting(Options& options, const Options::Entry& setting);

/// Reads the options and derives those left out. Only single values are checked: see `check_layout`.
Job read_job_options(Options options, Model model, std::string_view framework, const JobDefaults& defaults);

/// The options, without the model's, from which the same job is made again.
Options options_of(const Job& job);

/// Options as the words of a command line. `specs` tells which are switches.
std::vector<std::string> command_words(const Options& options, std::span<const OptionSpec> specs);

}  // namespace tutti
