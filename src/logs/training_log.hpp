#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/warnings.hpp"
#include "tutti/base/dtype.hpp"

// What Megatron-LM, nanotron, torchtitan and Transformers' Trainer print while they train. Values are found by key,
// whatever precedes them on the line.

namespace tutti {

/// One line of progress.
struct LoggedStep {
  double seconds = 0;            ///< For one step. The mean since the previous line, except in nanotron.
  bool skipped = false;          ///< The loss scale overflowed in one of those steps, so the optimizer did not run.
  std::optional<double> tokens;  ///< Of a step, to three digits.
  std::optional<double> gpus;    ///< To three digits.
  std::optional<double> sequences;
  std::string_view pause;  ///< What else the log shows within that time, such as "a checkpoint". May be empty.
};

enum class TrainingProgram : std::uint8_t { unknown, megatron, nanotron, torchtitan, trainer, progress_bar };
inline constexpr std::string_view training_program_names[] = {"unknown",    "megatron", "nanotron",
                                                              "torchtitan", "trainer",  "progress-bar"};

/// Names and values, as Python prints them.
using LoggedArguments = std::vector<std::pair<std::string, std::string>>;

struct TrainingLog {
  TrainingProgram program = TrainingProgram::unknown;
  std::map<Count, LoggedStep> steps;  ///< Of the last start, by number. Of several lines for one step, the last holds.
  Count earlier_steps = 0;            ///< Of the starts before that.
  std::optional<double> peak_memory_gib;  ///< Allocated, on the fullest of the ranks that report it.
  std::optional<double> world_size;       ///< As Megatron states it when it starts.
  std::optional<double> mean_step_s;      ///< From the Trainer's summary, with warm-up, evaluation and checkpoints.
  LoggedArguments arguments;              ///< Megatron's, of its last start. Empty unless they describe a model.
  std::string built_model;                ///< As Megatron announces it: "GPT", "BERT". May be empty.
};

/// As bytes, because a shared file system can leave zeros in a log that several nodes write.
std::string read_log(const std::string& path);

/// A log without progress lines gives no steps.
TrainingLog parse_training_log(std::string_view text);
/// For a file that may be any program's output, in which a progress bar alone does not count as steps.
TrainingLog read_training_log(const std::string& path);

/// Says how many steps of earlier starts are left out, if any are.
void warn_of_earlier_steps(const TrainingLog& log, std::string_view source, Warnings& warnings);

/// Whether the text is such a log, or another program's that reports the loss of several steps.
bool is_training_log(std::string_view text);
/// Throws InputError for one that was given in place of a trace.
[[noreturn]] void refuse_training_log(std::string_view path);

struct SteadySteps {
  double median_s = 0;
  Count lines = 0;            ///< That the median is of.
  bool only_warm_up = false;  ///< No line is past the warm-up or free of skipped steps, so this is the last line.
};

/// Leaves out each line that covers one of the log's first `warmups` steps, or a skipped one. Nothing without steps.
std::optional<SteadySteps> steady_steps(const TrainingLog& log, Count warmups);

}  // namespace tutti
