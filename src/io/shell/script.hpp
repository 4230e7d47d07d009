#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/shell/allocation.hpp"

namespace tutti {

struct ShellWord {
  std::string text;
  int line = 0;
  bool known = true;  ///< False if it needs a command's output or a variable that the script does not set.
};

/// What a script takes from outside itself.
struct ScriptInput {
  struct File {
    std::string path;
    std::string text;
  };

  std::string arguments;  ///< As typed after the script's name.
  std::vector<std::pair<std::string, std::string>> variables;
  /// The file of that relative path, as the file `named_in` means it. Without this, no file is read.
  std::function<std::optional<File>(std::string_view path, std::string_view named_in)> open;

  /// The file that a word names. Of one that is absolute or not all known, the end of the path is tried.
  std::optional<File> file_of(const ShellWord& word, std::string_view named_in) const;
};

struct ShellCommand {
  std::vector<ShellWord> words;
  std::vector<ShellWord> started_by;         ///< The commands that hand it to a shell, as srun bash -c does.
  std::optional<ShellWord> visible_devices;  ///< CUDA_VISIBLE_DEVICES while it runs.
  std::optional<ShellWord> world_size;       ///< WORLD_SIZE while it runs.
};

struct ShellScript {
  std::vector<ShellCommand> commands;              ///< A `source` is among them only if its file was not read.
  std::vector<std::vector<ShellWord>> flag_lists;  ///< The variables that start with a flag in the end, as words.
  std::vector<std::string> here_documents;         ///< Expanded.
  std::vector<std::string> written_files;          ///< By > and >>, without their folders.
  Allocation allocation;
};

/// Lists the commands of a shell script, with quotes, comments, line continuations, variables, arrays, functions and
/// $((arithmetic)) resolved. Assignments are not listed. Nothing is ever run, and the environment is not read.
/// Branches that the script's own variables decide are followed, and what any other branch assigns is not known. Text
/// given to eval or sh -c is read as commands; redirections are dropped. An assignment lasts as long as it does in
/// bash. Throws InputError with `source`, the line and the cause.
ShellScript read_shell_script(std::string_view text, std::string_view source, const ScriptInput& input);

/// The words of those commands, for a script that is given nothing.
std::vector<std::vector<ShellWord>> parse_shell_script(std::string_view text, std::string_view source);

/// The text with the input's variables expanded.
ShellWord expand_shell_text(std::string_view text, std::string_view source, const ScriptInput& input);

}  // namespace tutti
