#include "frameworks/megatron/script/launch.hpp"

#include <algorithm>
#include <span>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "io/place.hpp"
#include "job/job_options.hpp"

namespace tutti::megatron {
namespace {

using Words = std::span<const ShellWord>;

bool is_flag(const ShellWord& word) { return word.text.size() > 2 && word.text.starts_with("--"); }

std::ptrdiff_t count_job_flags(Words command) {
  if (command.empty() || command.front().text == "echo" || command.front().text == "printf") return 0;
  return std::ranges::count_if(group_flags(command), [](const LaunchFlag& flag) {
    return kind_of_flag(canonical_flag({flag.spelling}).name) == FlagKind::translated;
  });
}

/// Where the training program's own words begin: after the last script or module ahead of the job's flags.
std::size_t program_start(Words command) {
  std::size_t start = 0;
  for (std::size_t index = 0; index < command.size() && count_job_flags(command.subspan(index, 1)) == 0; ++index) {
    if (command[index].text.ends_with(".py") || (index > 0 && command[index - 1].text == "-m")) start = index + 1;
  }
  if (start > 0 && command[start - 1].text.ends_with(".py")) return start;
  // The program's name is not known, so the launcher's words end after the last of its flags.
  constexpr std::string_view launcher_flags[] = {"nproc", "nnodes", "node",   "master",
                                                 "rdzv",  "max-re", "max_re", "tee"};
  for (std::size_t index = start; index < command.size() && count_job_flags(command.subspan(index, 1)) == 0; ++index) {
    const auto names = [&](std::string_view name) {
      return std::string_view(command[index].text).substr(2).starts_with(name);
    };
    if (!is_flag(command[index]) || !std::ranges::any_of(launcher_flags, names)) continue;
    start = std::min(command.size(), index + (command[index].text.find('=') == std::string::npos ? 2 : 1));
  }
  return start;
}

void refuse_other_models(const ShellWord& program, std::string_view source) {
  const std::string_view name = split(program.text, '/').back();
  for (const std::string_view model : {"bert", "t5", "mamba", "hybrid", "vlm", "vision", "retro", "ict"}) {
    if (!name.starts_with(fmt::format("pretrain_{}", model))) continue;
    fail("{}, line {}: {} does not train a decoder-only transformer, the one kind of model that tutti knows", source,
         program.line, name);
  }
}

/// Such a file may set what the script then takes a default for. Those that set up an environment do not.
void warn_of_sourced_file(Words command, std::string_view source, Warnings& warnings) {
  if (command.size() < 2 || (command[0].text != "source" && command[0].text != ".")) return;
  const std::string& file = command[1].text;
  for (const std::string_view environment : {"activate", "bashrc", "profile", "conda"}) {
    if (contains(file, environment)) return;
  }
  warnings.add(fmt::format("{}, line {}: {} is not read, so the job is without any variables that it sets", source,
                           command[0].line, file));
}

}  // namespace

std::vector<LaunchFlag> group_flags(Words words) {
  std::vector<LaunchFlag> flags;
  for (const ShellWord& word : words) {
    if (is_flag(word)) {
      const std::size_t equals = word.text.find('=');
      flags.push_back({word.text.substr(0, equals)});
      if (equals != std::string::npos)
        flags.back().values.push_back({word.text.substr(equals + 1), word.line, word.known});
    } else if (!flags.empty()) {
      flags.back().values.push_back(word);
    }
  }
  return flags;
}

std::optional<Count> launched_gpus(Words launcher) {
  std::optional<Count> per_node;
  std::optional<Count> nodes = 1;
  for (const LaunchFlag& flag : group_flags(launcher)) {
    if (flag.values.empty()) continue;
    const std::string name = replace_all(flag.spelling, "_", "-");
    const ShellWord& value = flag.values.front();
    const auto count = value.known ? parse_count(value.text) : std::nullopt;
    if (name == "--nproc-per-node" || name == "--num-gpus") per_node = count;
    if (name == "--nnodes" || name == "--num-nodes") nodes = count;
    if (name == "--hostfile") return std::nullopt;
  }
  const auto sound = [](std::optional<Count> count) { return count && *count > 0 && *count <= max_gpus; };
  return sound(per_node) && sound(nodes) ? std::optional(*per_node * *nodes) : std::nullopt;
}

void warn_of_unread_word(const ShellWord& word, std::string_view source, Warnings& warnings) {
  warnings.add(fmt::format("{}, line {}: {} is not set by the script; any flags that it holds are left out", source,
                           word.line, word.text.empty() ? "a word" : word.text));
}

Launch find_launch(std::string_view text, std::string_view source, Warnings& warnings) {
  std::vector<std::vector<ShellWord>> commands = parse_shell_script(text, source);
  const auto starts_with_flag = [](const std::vector<ShellWord>& command) {
    return !command.empty() && is_flag(command.front());
  };
  for (const Words command : commands) warn_of_sourced_file(command, source, warnings);
  // In a file of flags, a line end is just a space.
  if (!commands.empty() && starts_with_flag(commands.front())) {
    for (std::size_t index = 1; index < commands.size(); ++index) {
      commands.front().insert(commands.front().end(), commands[index].begin(), commands[index].end());
    }
    commands.resize(1);
  }
  std::erase_if(commands, [](const std::vector<ShellWord>& command) { return count_job_flags(command) == 0; });
  if (commands.empty()) fail("{}: no command has Megatron's flags, such as --num-layers or --hidden-size", source);

  const auto chosen = std::ranges::max_element(commands, {}, [](const auto& words) { return count_job_flags(words); });
  if (commands.size() > 1) {
    const bool broken_line = std::ranges::any_of(commands, starts_with_flag);
    warnings.add(fmt::format("{}: {} commands have Megatron's flags, and tutti reads the one on line {}{}", source,
                             commands.size(), chosen->front().line,
                             broken_line ? "; a line may lack its closing backslash" : ""));
  }
  const Words words = *chosen;
  const std::size_t start = program_start(words);
  const bool named_program = start > 0 && words[start - 1].text.ends_with(".py");
  if (named_program) refuse_other_models(words[start - 1], source);
  for (std::size_t index = start; named_program && index < words.size() && !is_flag(words[index]); ++index) {
    if (!words[index].known) warn_of_unread_word(words[index], source, warnings);
  }
  return {.flags = group_flags(words.subspan(start)), .gpus = launched_gpus(words.first(start))};
}

}  // namespace tutti::megatron
