#include <cmath>

#include "logs/training/lines.hpp"

namespace tutti::training {
namespace {

// Three digits and a decimal suffix. Some versions write a billion as B, and others as G.
std::optional<double> nanotron_figure(std::string_view line, std::string_view key) {
  std::string_view text = field(line, key);
  if (text.empty()) return std::nullopt;
  const std::size_t suffix = std::string_view("KMGT").find(text.back() == 'B' ? 'G' : text.back());
  const bool scaled = suffix != std::string_view::npos;
  if (scaled) text.remove_suffix(1);
  const auto number = parse_number(text);
  if (!number || *number <= 0) return std::nullopt;
  return scaled ? *number * std::pow(1000.0, static_cast<double>(suffix + 1)) : *number;
}

}  // namespace

void read_nanotron_line(std::string_view line, TrainingLog& log) {
  if (std::string_view peak = text_after(line, "Peak allocated"); contains(peak, "MiB")) {
    if (peak.starts_with(':')) peak.remove_prefix(1);
    raise_peak(log.peak_memory_gib, parse_number(trim(text_before(peak, "MiB"))));
  }
  const auto number = step_number(line, "iteration:");
  if (!number) return;
  auto milliseconds = nanotron_figure(line, "elapsed_time_per_iteration_ms");
  if (!milliseconds) milliseconds = nanotron_figure(line, "time_per_iteration_ms");
  if (!milliseconds) return;

  // global_batch_size is of no use: it counts sequences in some versions and tokens in others.
  LoggedStep step{.seconds = *milliseconds / 1000};
  if (const auto rate = nanotron_figure(line, "tokens_per_sec")) {
    step.tokens = *rate * step.seconds;
    if (const auto each = nanotron_figure(line, "tokens_per_sec_per_gpu")) step.gpus = *rate / *each;
  }
  log.program = TrainingProgram::nanotron;
  add_step(log, *number, step);
}

}  // namespace tutti::training
