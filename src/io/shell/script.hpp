#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct ShellWord {
  std::string text;
  int line = 0;
  bool known = true;  ///< False if it needs a command's output or a variable that the script does not set.
};

/// The commands of a shell script, each as its words, with quotes, comments, line continuations, simple variables,
/// arrays and $((arithmetic)) resolved. Assignments are not listed. Nothing is ever run, and the environment is not
/// read. Branches that the script's own variables decide are followed, and what any other branch assigns is not
/// known. Text given to eval or sh -c is read as commands; redirections are dropped. An assignment lasts as long as
/// it does in bash.
/// Throws InputError with `source`, the line and the cause.
std::vector<std::vector<ShellWord>> parse_shell_script(std::string_view text, std::string_view source);

}  // namespace tutti
