#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tutti/base/dtype.hpp"

// What nanotron and Megatron-LM print while they train. Values are found by key, whatever precedes them on the line.

namespace tutti {

/// One line of progress.
struct LoggedStep {
  double seconds = 0;            ///< For one step. Megatron gives the mean since its previous line.
  bool skipped = false;          ///< The loss scale overflowed in one of those steps, so the optimizer did not run.
  std::optional<double> tokens;  ///< Of a step, to three digits.
  std::optional<double> gpus;    ///< To three digits.
  std::optional<double> sequences;
};

struct TrainingLog {
  std::map<Count, LoggedStep> steps;      ///< By the step's number. Of several lines for one step, the last holds.
  std::optional<double> peak_memory_gib;  ///< Allocated, on the fullest of the ranks that report it.
  std::optional<double> world_size;       ///< As Megatron states it when it starts.
};

/// Reads either framework's log. One without progress lines gives no steps.
TrainingLog parse_training_log(std::string_view text);
TrainingLog read_training_log(const std::string& path);

/// Whether the text is such a log, or another program's that reports the loss of several steps.
bool is_training_log(std::string_view text);
/// Throws InputError for one that was given in place of a job or a trace.
[[noreturn]] void refuse_training_log(std::string_view path);

struct SteadySteps {
  double median_s = 0;
  Count lines = 0;            ///< That the median is of.
  bool only_warm_up = false;  ///< No line is past the warm-up or free of skipped steps, so this is the last line.
};

/// Leaves out each line that covers one of the log's first `warmups` steps, or a skipped one. Nothing without steps.
std::optional<SteadySteps> steady_steps(const TrainingLog& log, Count warmups);

}  // namespace tutti
