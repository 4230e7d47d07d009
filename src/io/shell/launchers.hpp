#pragma once

#include <optional>

#include "io/shell/script.hpp"
#include "io/shell/words.hpp"

// The ways in which a script starts a job other than by running it, which are no part of the shell's language.

namespace tutti::shell {

using Command = std::vector<ShellWord>;

/// Removes and gives the text that a command hands to another shell, as sh -c, ssh and sbatch --wrap do.
std::optional<ShellWord> take_inner_script(Command& words);

/// The longest variable that holds a launch, if no command starts one: the script then prints it, or pipes it on.
std::string launch_left_in_variable(const Script& script, const std::vector<Command>& commands);

/// Sets the variables that Slurm derives from the script's own #SBATCH lines.
void take_sbatch_lines(std::string_view text, Script& script);

}  // namespace tutti::shell
