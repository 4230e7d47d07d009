#pragma once

#include "logs/hang.hpp"
#include "logs/step_times.hpp"
#include "traces/arrivals.hpp"

namespace tutti {

/// What a run's logs or flight-recorder dumps tell of its hang and its step times.
struct LogExplanation {
  /// Something that slows a run.
  struct Cause {
    enum class Kind : std::uint8_t { spikes, drift };

    Kind kind = Kind::spikes;
    double saving_s = 0;  ///< Of the mean step, if it were mended.
  };

  std::string source;
  std::string description;  ///< Of the files.
  std::optional<Hang> hang;
  std::optional<Arrivals> arrivals;
  TrainingProgram program = TrainingProgram::unknown;
  std::optional<StepTimes> steps;
  std::optional<double> step_time_s;  ///< The median of `steps`, or without them the mean that the log states.
  std::vector<Cause> causes;          ///< Costliest first.
  std::optional<double> peak_memory_gib;
  bool holds_job = false;
  std::string cluster;  ///< Of the prediction.
  std::optional<double> predicted_step_time_s;
  std::optional<double> predicted_peak_memory_gib;
};

}  // namespace tutti
