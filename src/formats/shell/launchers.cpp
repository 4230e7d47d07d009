#include "formats/shell/launchers.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "base/text.hpp"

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
  for (const auto& [name, items] : script.variables) {
    if (items.size() == 1 && holds_launch(items[0]) && items[0].size() > longest.size()) longest = items[0];
  }
  return longest;
}

void take_sbatch_lines(std::string_view text, Script& script) {
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with("#SBATCH")) continue;
    const std::string spaced = replace_all(line, "=", " ");
    const std::vector<std::string_view> words = split_words(spaced);
    for (std::size_t i = 1; i + 1 < words.size() && !words[i].starts_with('#'); ++i) {
      if (!parse_count(words[i + 1])) continue;
      const Items value{std::string(words[i + 1])};
      if (is_one_of(words[i], {"-N", "--nodes"})) {
        script.variables["SLURM_NNODES"] = script.variables["SLURM_JOB_NUM_NODES"] = value;
      }
      if (is_one_of(words[i], {"-n", "--ntasks"})) script.variables["SLURM_NTASKS"] = value;
      if (words[i] == "--gpus-per-node") script.variables["SLURM_GPUS_PER_NODE"] = value;
    }
  }
}

}  // namespace tutti::shell
