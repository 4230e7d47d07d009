#include "logs/training_log.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/statistics.hpp"
#include "io/input.hpp"
#include "logs/training/lines.hpp"

namespace tutti {
namespace {

/// As in "step: 10  loss: 7.25" or "{'loss': 7.25, 'epoch': 0.01}".
bool reports_loss(std::string_view line) {
  const std::string text = lower(line);
  const std::string_view after = text_after(text, "loss");
  const std::string_view figure = after.substr(std::min(after.find_first_not_of("':= "), after.size()));
  const bool names_step = contains(text, "step") || contains(text, "iter") || contains(text, "epoch");
  return names_step && is_digits(text_before(figure, ".")) && !contains(text, " --");
}

}  // namespace

bool is_training_log(std::string_view text) {
  constexpr int several = 3;
  TrainingLog log;
  int losses = 0;
  for_each_line(text, "", [&](std::string_view line, const Place& /*place*/) {
    if (trim(line).starts_with('#')) return;  // A script may quote its log.
    training::read_nanotron_line(line, log);
    training::read_megatron_line(line, log);
    losses += reports_loss(line) ? 1 : 0;
  });
  return !log.steps.empty() || log.world_size || losses >= several;
}

void refuse_training_log(std::string_view path) {
  fail(
      "{}: is a training log, from which tutti reads no job and no calls. Give the run's launch script or config "
      "instead; to calibrate on its step time, put that in a table of runs",
      path);
}

TrainingLog parse_training_log(std::string_view text) {
  TrainingLog log;
  // Progress bars end their lines with a carriage return.
  while (!text.empty()) {
    const auto end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
    const std::string_view line(text.begin(), end);
    training::read_nanotron_line(line, log);
    training::read_megatron_line(line, log);
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return log;
}

// As bytes, because a shared file system can leave zeros in a log that several nodes write.
TrainingLog read_training_log(const std::string& path) { return parse_training_log(Input(path).bytes()); }

std::optional<SteadySteps> steady_steps(const TrainingLog& log, Count warmups) {
  if (log.steps.empty()) return std::nullopt;
  // A resumed run warms up again, so steps count from where this log begins.
  const Count first = log.steps.begin()->first;
  const Count interval = log.steps.size() > 1 ? std::next(log.steps.begin())->first - first : 1;
  const Count start = std::max<Count>(0, first - interval);
  Count previous = start;
  std::vector<double> seconds;
  for (const auto& [number, step] : log.steps) {
    if (previous - start >= warmups && !step.skipped) seconds.push_back(step.seconds);
    previous = number;
  }
  if (seconds.empty()) return SteadySteps{log.steps.rbegin()->second.seconds, 1, true};
  const Spread spread = spread_of(std::move(seconds));
  return SteadySteps{spread.median, spread.samples};
}

}  // namespace tutti
