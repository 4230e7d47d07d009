#include "io/shell/launchers.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "io/shell/sbatch.hpp"

namespace tutti::shell {
namespace {

/// Whether the text reads like "train.py --flag".
bool holds_launch(std::string_view text) {
  const std::size_t program = text.find(".py");
  return program != std::string_view::npos && text.find("--", program) != std::string_view::npos;
}

}  // namespace

std::optional<ShellWord> take_inner_script(Command& words) {
  std::size_t shell = words.size();
  bool remote = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& text = words[i].text;
    const bool after_c = i > shell + 1 && words[i - 1].text.starts_with('-') && !words[i - 1].text.starts_with("--") &&
                         words[i - 1].text.ends_with('c');
    const bool wraps = text.starts_with("--wrap=");
    if (after_c || ((remote || wraps) && holds_launch(text))) {
      ShellWord inner = words[i];
      if (wraps) inner.text.erase(0, text.find('=') + 1);
      words.resize(after_c ? shell + 1 : i);
      return inner;
    }
    const std::string_view program = std::string_view(text).substr(text.rfind('/') + 1);
    if (!text.starts_with('-') && i > shell && !is_one_of(words[i - 1].text, {"-o", "-eo", "-euo"}))
      shell = words.size();
    if (is_one_of(program, {"sh", "bash", "zsh"}) || program.ends_with("$SHELL")) shell = i;
    remote = remote || is_one_of(program, {"ssh", "pdsh", "--wrap"});
  }
  return {};
}

std::string launch_left_in_variable(const Script& script, const std::vector<Command>& commands) {
  for (const Command& command : commands) {
    if (command.empty() || is_one_of(command.front().text, {"echo", "printf"})) continue;
    const auto is_program = [](const ShellWord& word) { return word.text.ends_with(".py"); };
    if (std::ranges::any_of(command, is_program)) return {};
  }
  std::string longest;
  for (const auto& [name, items] : script.variables.all()) {
    if (items.size() == 1 && holds_launch(items[0]) && items[0].size() > longest.size()) longest = items[0];
  }
  return longest;
}

void take_sbatch_lines(std::string_view text, Script& script) {
  const std::vector<std::string> words = sbatch_words(text);
  const auto count_of = [&](std::string_view name, std::string_view letter = {}) {
    return parse_count(sbatch_value(words, name, letter).value_or(""));
  };
  const std::optional<Count> nodes = count_of("--nodes", "-N");
  const std::optional<Count> tasks_per_node = count_of("--ntasks-per-node");
  const std::optional<Count> gpus_per_node = count_of("--gpus-per-node");
  std::optional<Count> tasks = count_of("--ntasks", "-n");
  if (Count all = 0; !tasks && nodes && !__builtin_mul_overflow(*nodes, tasks_per_node.value_or(1), &all)) tasks = all;
  const auto set = [&](std::initializer_list<const char*> names, std::optional<Count> count) {
    for (const char* name : names) {
      if (count) script.variables.set(name, Items{std::to_string(*count)});
    }
  };
  set({"SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_STEP_NUM_NODES"}, nodes);
  set({"SLURM_NTASKS", "SLURM_NPROCS"}, tasks);
  set({"SLURM_GPUS_PER_NODE"}, gpus_per_node);
}

}  // namespace tutti::shell
