#include "plan/advice.hpp"

#include <fmt/core.h>

#include <utility>

namespace tutti {

std::vector<std::string> what_would_help(const SearchOptions& options, const Model& model, const Cluster& cluster) {
  constexpr Count most_factor = 256;
  std::vector<std::string> advice;
  SearchOptions changed = options;
  // Tries what has been changed, and changes it back.
  const auto advise_if_it_fits = [&](std::string change) {
    Warnings of_trial;
    const bool fits = !try_plan(changed, model, cluster, {.top = 1, .find_nearest = false}, of_trial).layouts.empty();
    if (fits) advice.push_back(std::move(change));
    changed = options;
    return fits;
  };
  const auto release = [&](std::string_view name, auto& option, const auto&... /*limited*/) {
    if (!option) return;
    option.reset();
    advise_if_it_fits(fmt::format("leaving {} to the search", flag_of(name)));
  };
  for_each_searched(changed.job, release);
  for_each_limit(changed, release);
  if (!std::exchange(changed.job.flash_attention, true)) advise_if_it_fits("--flash-attention");
  if (!options.any_framework && options.job.settings.entries().empty()) {
    changed.any_framework = true;
    advise_if_it_fits("another framework: --framework all");
  }

  const Count gpus = *options.job.gpus;
  for (Count factor = 2; factor <= most_factor && gpus * factor <= max_gpus; factor *= 2) {
    changed.set_gpus(gpus * factor);
    if (advise_if_it_fits(fmt::format("{} times the GPUs: --gpus {}", factor, gpus * factor))) break;
  }
  const Count seq_len = options.job.seq_len;
  for (Count factor = 2; factor <= 8 && seq_len % factor == 0; factor *= 2) {
    changed.job.seq_len = seq_len / factor;
    if (advise_if_it_fits(fmt::format("shorter sequences: --seq-len {}", seq_len / factor))) break;
  }
  return advice;
}

}  // namespace tutti
