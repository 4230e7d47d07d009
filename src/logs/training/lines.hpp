#pragma once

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

    void advance(Count to, double now_s, std::optional<double> shown_s, std::string_view pause);
  };

  void take_bar(std::string_view line);

  std::map<Count, Bar> bars_;  ///< By their totals.
  std::optional<double> steps_per_s_;
  std::optional<double> sequences_;
  std::string_view pause_;
  bool is_trainer_ = false;
};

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
