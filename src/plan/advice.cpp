#include "plan/advice.hpp"

#include <fmt/core.h>

namespace tutti {

std::vector<std::string> what_would_help(const Options& options, const Model& model, const Cluster& cluster) {
  constexpr Count most_factor = 256;
  std::vector<std::string> advice;
  const auto helps = [&](std::string_view name, const std::string& value) {
    Options changed = options;
    changed.erase(name);
    if (!value.empty()) changed.add(name, value);
    Warnings of_trial;
    return !try_plan(changed, model, cluster, {.top = 1, .find_nearest = false}, of_trial).layouts.empty();
  };

  std::vector<std::string_view> held(searched_option_names().begin(), searched_option_names().end());
  for (const OptionSpec& limit : search_option_specs()) held.push_back(limit.name);
  for (const std::string_view name : held) {
    if (options.has(name) && helps(name, "")) advice.push_back(fmt::format("leaving {} to the search", flag_of(name)));
  }
  if (options.toggle("flash_attention") == false && helps("flash_attention", "true"))
    advice.emplace_back("--flash-attention");
  if (options.text("framework") != "all" && helps("framework", "all"))
    advice.emplace_back("another framework: --framework all");

  const Count gpus = *options.count("gpus");
  for (Count factor = 2; factor <= most_factor; factor *= 2) {
    if (!helps("gpus", std::to_string(gpus * factor))) continue;
    advice.push_back(fmt::format("{} times the GPUs: --gpus {}", factor, gpus * factor));
    break;
  }
  const Count seq_len = *options.count("seq_len");
  for (Count factor = 2; factor <= 8 && seq_len % factor == 0; factor *= 2) {
    if (!helps("seq_len", std::to_string(seq_len / factor))) continue;
    advice.push_back(fmt::format("shorter sequences: --seq-len {}", seq_len / factor));
    break;
  }
  return advice;
}

}  // namespace tutti
