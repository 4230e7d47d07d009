#pragma once

#include "base/option_reader.hpp"
#include "traces/recognise.hpp"

namespace tutti {

struct GivenGroup {
  std::string name;
  std::vector<Count> members;
  std::string citation;  ///< The flag and its value.
};

/// What the user supplies where a file lacks it.
struct ImportOptions {
  Given<Count> step;  ///< From 1.
  std::vector<GivenGroup> groups;
  Given<FileKind> input_format;
  Given<std::string> compute_times;
  Given<Count> gpus;
  Given<Count> dp;
  Given<Count> tp;
  Given<Count> pp;
  Given<Count> ep;
  std::optional<Count> started_ranks;  ///< Of a replay. They stand in for `gpus` if the file does not tell.
};

ImportOptions read_import_options(OptionReader& in);

/// Without those that a job or the launch of ranks defines.
std::span<const OptionSpec> import_option_specs();

}  // namespace tutti
