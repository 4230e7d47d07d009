#include <fmt/core.h>

#include <ostream>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cluster/cluster.hpp"
#include "frameworks/framework.hpp"

namespace tutti {
namespace {

// One arm of a shell `case` for the command and for each below it, the deepest first.
std::string completion_arms(const Command& command, const std::string& path) {
  std::string arms;
  std::vector<std::string> words;
  for (const Command& below : command.subcommands) {
    arms += completion_arms(below, fmt::format("{}{} ", path, below.name));
    words.emplace_back(below.name);
  }
  std::vector<OptionGroup> groups = command.groups;
  if (command.run != nullptr) groups.push_back({"", output_options(command)});
  for (const OptionGroup& group : groups) {
    for (const OptionSpec& spec : group.options) {
      if (spec.kind == OptionSpec::Kind::positional || spec.kind == OptionSpec::Kind::positionals) continue;
      words.push_back(flag_of(spec.name));
      if (spec.kind == OptionSpec::Kind::toggle) words.push_back(flag_of("no_" + std::string(spec.name)));
    }
  }
  return arms + fmt::format("    '{}'*) words='{} --help' ;;\n", path, join(words, " "));
}

std::string completion_script() {
  std::vector<std::string_view> frameworks;
  for (const Framework* framework : all_frameworks()) frameworks.push_back(framework->name);
  return fmt::format(R"sh(_tutti() {{
  local words
  case "${{COMP_WORDS[*]:1}}" in
{}  esac
  case "${{COMP_WORDS[COMP_CWORD - 1]}}" in
    --model) words='{}' ;;
    --cluster) words='{}' ;;
    --framework) words='{}' ;;
    --*) [[ ${{COMP_WORDS[COMP_CWORD]}} == -* ]] || words= ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _tutti tutti
)sh",
                     completion_arms({.subcommands = all_commands()}, ""), join(model_preset_names(), " "),
                     join(cluster_preset_names(), " "), join(frameworks, " "));
}

Report run_completion(const Options& options, Invocation&) {
  static constexpr std::string_view shells[] = {"bash", "zsh"};
  const bool zsh = options.choice("shell", shells) == 1U;
  const std::string script = (zsh ? "autoload -U +X bashcompinit && bashcompinit\n" : "") + completion_script();
  return {.views = {{"table", [script](std::ostream& out) { out << script; }}}};
}

}  // namespace

Command completion_command() {
  static constexpr OptionSpec specs[] = {{"shell", "SHELL", "bash (default) or zsh", OptionSpec::Kind::positional}};
  return {.name = "completion",
          .summary = "Print a script that completes tutti's commands and flags",
          .example = "source <(tutti completion bash)",
          .groups = {{"Completion", specs}},
          .formats = {"table"},
          .run = run_completion};
}

}  // namespace tutti
