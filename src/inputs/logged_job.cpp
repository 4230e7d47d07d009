#include "inputs/logged_job.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "frameworks/megatron/script/arguments.hpp"

namespace tutti {

Options read_logged_job(const TrainingLog& log, std::string_view source, const Options& given, Warnings& warnings) {
  if (log.arguments.empty()) {
    fail(
        "{}: is a training log without Megatron's list of arguments, so it describes no job. Give the run's launch "
        "script or config instead",
        source);
  }
  if (!log.built_model.empty() && log.built_model != "GPT")
    fail("{}: trains {}, and not a decoder-only transformer, the one kind of model that tutti knows", source,
         log.built_model);
  return megatron::read_arguments(log.arguments, source, given, warnings);
}

Options with_logged_job(const TrainingLog& log, const std::string& source, Options given, Warnings& warnings) {
  if (log.arguments.empty() || given.has("from_file")) return given;
  given.set_object("from_file", std::make_shared<const Options>(read_logged_job(log, source, given, warnings)), source);
  return given;
}

std::string disagreement(const LoggedStep& step, const Job& job) {
  constexpr double rounding = 0.02;
  const auto batch = static_cast<double>(job.global_batch);
  const auto differs = [&](std::optional<double> logged, double planned, double share) {
    return logged && std::abs(*logged / planned - 1) > share;
  };
  if (differs(step.sequences, batch, 0))
    return fmt::format("the log has {:.0f} sequences a step, but the job {}", *step.sequences, job.global_batch);
  if (differs(step.tokens, batch * static_cast<double>(job.seq_len), rounding))
    return fmt::format("the log has about {:.0f} tokens a step, but the job {}", *step.tokens,
                       job.global_batch * job.seq_len);
  if (differs(step.gpus, static_cast<double>(job.layout.gpus()), rounding))
    return fmt::format("the log is of about {:.0f} GPUs, but the job of {}", *step.gpus, job.layout.gpus());
  return "";
}

}  // namespace tutti
