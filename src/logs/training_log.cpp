#include "logs/training_log.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/statistics.hpp"
#include "base/units.hpp"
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

class LogReader {
 public:
  void take(std::string_view line) {
    if (logs::announces_start(line)) training::begin_anew(log_);
    training::read_nanotron_line(line, log_);
    megatron_.take(line, log_);
    torchtitan_.take(line);
    trainer_.take(line);
  }

  /// A time that the program states is better than one from a clock.
  TrainingLog finish() {
    megatron_.finish(log_);
    if (log_.program == TrainingProgram::unknown) torchtitan_.finish(log_);
    if (log_.program == TrainingProgram::unknown) trainer_.finish(log_);
    return std::move(log_);
  }

 private:
  TrainingLog log_;
  training::MegatronLines megatron_;
  training::TorchtitanLines torchtitan_;
  training::TrainerLines trainer_;
};

}  // namespace

bool is_training_log(std::string_view text) {
  constexpr int several = 3;
  LogReader reader;
  int losses = 0;
  logs::for_each_log_line(text, [&](std::string_view line) {
    if (trim(line).starts_with('#')) return;  // A script may quote its log.
    reader.take(line);
    losses += reports_loss(line) ? 1 : 0;
  });
  const TrainingLog log = reader.finish();
  return !log.steps.empty() || log.earlier_steps > 0 || log.world_size || log.mean_step_s || !log.arguments.empty() ||
         losses >= several;
}

void warn_of_earlier_steps(const TrainingLog& log, std::string_view source, Warnings& warnings) {
  if (log.earlier_steps == 0) return;
  warnings.add(fmt::format("{}: the run starts more than once; the last start counts, without the {} before it", source,
                           counted(log.earlier_steps, "step")));
}

void refuse_training_log(std::string_view path) {
  fail("{}: is a training log, which lists no calls. `tutti explain` shows its step times, and --from takes Megatron's",
       path);
}

std::string read_log(const std::string& path) { return Input(path).bytes(); }

TrainingLog parse_training_log(std::string_view text) {
  LogReader reader;
  logs::for_each_log_line(text, [&](std::string_view line) { reader.take(line); });
  return reader.finish();
}

TrainingLog read_training_log(const std::string& path) {
  TrainingLog log = parse_training_log(read_log(path));
  if (log.program == TrainingProgram::progress_bar) log.steps.clear();
  return log;
}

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
