#pragma once

#include <optional>

#include "io/shell/script.hpp"
#include "io/shell/words.hpp"

// The ways in which a script starts a job other than by running it, which are no part of the shell's language.

namespace tutti::shell {

using Command = std::vector<ShellWord>;

struct InnerScript {
  ShellWord text;
  Items arguments;
};

/// Removes and gives the text that a command hands to another shell, as sh -c, ssh and sbatch --wrap do.
std::optional<InnerScript> take_inner_script(Command& words);

/// Whether one of the commands runs a Python program.
bool starts_program(const std::vector<ShellCommand>& commands);

/// The longest variable that holds a launch, for a script that only prints it, or pipes it on.
std::string launch_left_in_variable(const Script& script);

/// Notes the allocation that the script asks for, and sets the variables that the scheduler derives from it.
void take_allocation(std::string_view text, Script& script);

}  // namespace tutti::shell
