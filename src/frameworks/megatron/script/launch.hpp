#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/option_reader.hpp"
#include "base/warnings.hpp"
#include "io/shell/script.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti::megatron {

/// A flag with the words up to the next one.
struct LaunchFlag {
  std::string spelling;  ///< With its dashes.
  std::vector<ShellWord> values;
  bool known = true;  ///< False if the script does not decide whether it is passed.
};

/// The command of a script that starts training.
struct Launch {
  std::vector<LaunchFlag> flags;    ///< Of the training program, as the script has them.
  std::optional<Count> gpus;        ///< If the launcher's flags tell.
  std::optional<Count> zero_stage;  ///< Of the DeepSpeed config that the script writes or names.
  Options defaults;                 ///< Those of the Megatron in which the script lies, where they are not today's.
};

/// What a file lacks for a job, one problem for each gap, and the options that it does state.
struct IncompleteJob : OptionErrors {
  IncompleteJob(std::vector<std::string> gaps, Options options)
      : OptionErrors(std::move(gaps)), stated(std::move(options)) {}

  Options stated;
};

/// Takes a launch script, or a file that holds only flags. Throws InputError if no command has Megatron's flags.
Launch find_launch(std::string_view text, std::string_view source, Warnings& warnings, const ScriptInput& input = {});

/// Words ahead of the first flag are left out.
std::vector<LaunchFlag> group_flags(std::span<const ShellWord> words);

/// The job of those flags. `given` may supply what they lack; otherwise it throws IncompleteJob.
Options read_launch(const Launch& launch, std::string_view source, const Options& given, Warnings& warnings);

void warn_of_unread_word(const ShellWord& word, std::string_view source, Warnings& warnings);

}  // namespace tutti::megatron
