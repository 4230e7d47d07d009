#include "io/shell/script.hpp"

#include <utility>

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "io/shell/launchers.hpp"
#include "io/shell/walker.hpp"

namespace tutti::shell {
namespace {

Script script_with(const ScriptInput& input, std::string_view source) {
  Script script{.source = source, .input = input};
  script.variables.set("@", Items());
  for (const auto& [name, value] : input.variables) script.variables.set(name, Items{value});
  return script;
}

std::vector<std::vector<ShellWord>> flag_lists(const Script& script) {
  std::vector<std::vector<ShellWord>> lists;
  for (const auto& [name, items] : script.variables.all()) {
    std::vector<ShellWord> words;
    for (const std::string& item : items) {
      for (const std::string_view word :
           items.size() == 1 || item.starts_with("--") ? split_words(item) : std::vector<std::string_view>{item})
        words.push_back(without_marks({std::string(word)}));
    }
    if (name != "@" && !words.empty() && words[0].text.starts_with("--")) lists.push_back(std::move(words));
  }
  return lists;
}

}  // namespace
}  // namespace tutti::shell

namespace tutti {

std::optional<ScriptInput::File> ScriptInput::file_of(const ShellWord& word, std::string_view named_in) const {
  constexpr std::size_t longest_path = 1024;
  std::string_view path = word.text;
  if (!word.known) path = text_after(path.substr(std::min(path.rfind('$'), path.size())), "/");
  if (!open || path.empty() || path.size() > longest_path) return std::nullopt;
  // The project may lie elsewhere than where the path has it, so shorter ends are tried while they keep a folder.
  do {
    if (auto file = path.starts_with('/') ? std::nullopt : open(path, named_in)) return file;
    path = text_after(path, "/");
  } while (contains(path, "/"));
  return std::nullopt;
}

ShellScript read_shell_script(std::string_view text, std::string_view source, const ScriptInput& input) {
  using namespace shell;
  if (std::ssize(text) > limits::script_bytes) {
    fail("{}: holds more than {} MiB, the limit for a script", source, limits::script_bytes / mib);
  }
  Script script = script_with(input, "--script-args");
  walk("set -- " + input.arguments, 1, script);
  script.source = source;
  take_allocation(text, script);
  for (const auto& [name, value] : input.variables) script.variables.set(name, Items{value});
  walk(text, 1, script);
  if (!starts_program(script.commands)) walk(launch_left_in_variable(script), 1, script);
  // What the script only defines, another may call.
  if (!starts_program(script.commands)) {
    for (const auto& [name, function] : std::exchange(script.functions, {})) {
      if (!function.called && contains(function.body, ".py")) walk(function.body, function.line, script);
    }
  }
  for (ShellCommand& command : script.commands) {
    for (ShellWord& word : command.words) word = without_marks(std::move(word));
    for (ShellWord& word : command.started_by) word = without_marks(std::move(word));
  }
  return {std::move(script.commands), flag_lists(script), std::move(script.here_documents),
          std::move(script.written_files), script.allocation};
}

std::vector<std::vector<ShellWord>> parse_shell_script(std::string_view text, std::string_view source) {
  std::vector<std::vector<ShellWord>> commands;
  for (ShellCommand& command : read_shell_script(text, source, {}).commands)
    commands.push_back(std::move(command.words));
  return commands;
}

ShellWord expand_shell_text(std::string_view text, std::string_view source, const ScriptInput& input) {
  shell::Script script = shell::script_with(input, source);
  return shell::without_marks({shell::WordReader(text, 1, script).expand_all(text)});
}

}  // namespace tutti
