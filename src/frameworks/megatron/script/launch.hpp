#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "io/shell/script.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti::megatron {

/// A flag with the words up to the next one.
struct LaunchFlag {
  std::string spelling;  ///< With its dashes.
  std::vector<ShellWord> values;
};

/// The command of a script that starts training.
struct Launch {
  std::vector<LaunchFlag> flags;  ///< Of the training program.
  std::optional<Count> gpus;      ///< If the launcher's flags tell.
};

/// Takes a launch script, or a file that holds only flags. Throws InputError if no command has Megatron's flags.
Launch find_launch(std::string_view text, std::string_view source, Warnings& warnings);

/// Words ahead of the first flag are left out.
std::vector<LaunchFlag> group_flags(std::span<const ShellWord> words);

/// The GPUs that these words of a launcher start, if they tell.
std::optional<Count> launched_gpus(std::span<const ShellWord> launcher);

/// The job of those flags. `given` may supply what they lack.
Options read_launch(const Launch& launch, std::string_view source, const Options& given, Warnings& warnings);

void warn_of_unread_word(const ShellWord& word, std::string_view source, Warnings& warnings);

}  // namespace tutti::megatron
