#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "logs/log_lines.hpp"
#include "logs/training_log.hpp"

namespace tutti::training {

// Each takes from a line what its framework wrote there. A line that is cut or garbled gives nothing.

void read_nanotron_line(std::string_view line, TrainingLog& log);

class MegatronLines {
 public:
  void take(std::string_view line, TrainingLog& log);
  void finish(TrainingLog& log);

 private:
  void take_argument(std::string_view line);

  std::map<std::string, std::string> arguments_;
  bool listing_ = true;  ///< A pasted list may lack its heading.
};

/// torchtitan prints no time, so a step's comes from the time stamps of the lines.
class TorchtitanLines {
 public:
  void take(std::string_view line);
  void finish(TrainingLog& log);

 private:
  std::map<Count, LoggedStep> steps_;
  Count earlier_steps_ = 0;
  std::optional<std::pair<Count, double>> last_;  ///< A step, and when it ended.
  std::optional<double> sequences_;
  std::string_view pause_;
};

/// The Trainer's steps are those of its tqdm bar.
class TrainerLines {
 public:
  void take(std::string_view line);
  void finish(TrainingLog& log);

 private:
  struct Bar {
    Count step = 0;
    double elapsed_s = 0;
    double longest_s = 0;
    double smoothed_steps = 0;  ///< tqdm's moving averages over its redraws, whose ratio it shows.
    double smoothed_s = 0;
    std::map<Count, LoggedStep> steps;
    Count earlier_steps = 0;
    Count losses = 0;     ///< Reported since it last began.
    bool trains = false;  ///< It ran through two losses. One may arrive late, within an evaluation's bar.

    void advance(Count to, double now_s, std::optional<double> shown_s, std::string_view pause);
  };

  void take_bar(std::string_view line);

  std::map<Count, Bar> bars_;   ///< By their totals.
  Bar* drawn_ = nullptr;        ///< Most recently.
  Bar* around_loss_ = nullptr;  ///< The one before a report of the loss, until the next is drawn.
  Bar* training_ = nullptr;     ///< The last that `trains`.
  std::optional<double> steps_per_s_;
  std::optional<double> sequences_;
  std::string_view pause_;
  bool is_trainer_ = false;
};

/// Empties `lines`, and gives the number of steps that they covered.
inline Count drop_steps(std::map<Count, LoggedStep>& lines) {
  if (lines.empty()) return 0;
  const Count first = lines.begin()->first;
  const Count interval = lines.size() > 1 ? std::next(lines.begin())->first - first : 1;
  const Count steps = lines.rbegin()->first - first + std::min(first, interval);
  lines.clear();
  return steps;
}

inline void begin_anew(TrainingLog& log) {
  if (log.steps.empty()) return;
  log.earlier_steps += drop_steps(log.steps);
  log.peak_memory_gib.reset();
}

/// A number that goes back begins a new start, unless the line only repeats an earlier one.
inline void add_step(TrainingLog& log, Count number, const LoggedStep& step) {
  const auto known = log.steps.find(number);
  const bool repeats = known != log.steps.end() && known->second.seconds == step.seconds;
  if (!repeats && log.steps.upper_bound(number) != log.steps.end()) begin_anew(log);
  log.steps[number] = step;
}

// Megatron and nanotron print "iteration N / TOTAL | key: value | key: value".

/// The value of the field with exactly this key; empty if there is none. A value counts only if another bar follows
/// it, since a job that is killed may leave half a number.
inline std::string_view field(std::string_view line, std::string_view key) {
  for (line = text_after(line, "|"); contains(line, "|"); line = text_after(line, "|")) {
    const std::string_view pair = text_before(line, "|");
    if (trim(text_before(pair, ":")) == key) return trim(text_after(pair, ":"));
  }
  return {};
}

/// The N of "<marker> N / TOTAL".
inline std::optional<Count> step_number(std::string_view line, std::string_view marker) {
  const std::string_view rest = text_before(text_after(line, marker), "|");
  return contains(rest, "/") ? parse_count(trim(text_before(rest, "/"))) : std::nullopt;
}

inline void raise_peak(std::optional<double>& peak_gib, std::optional<double> mebibytes) {
  if (mebibytes && *mebibytes / 1024 > peak_gib.value_or(0)) peak_gib = *mebibytes / 1024;
}

}  // namespace tutti::training
