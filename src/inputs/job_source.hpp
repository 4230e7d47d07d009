#pragma once

#include "base/warnings.hpp"
#include "inputs/finetuning/finetuning.hpp"
#include "inputs/last_read.hpp"
#include "job/job.hpp"
#include "workload/workload.hpp"

namespace tutti {

/// Of the cluster's options, NCCL's variables are the job's own, and go along to another cluster.
inline bool goes_with_job(const OptionSpec& spec) { return spec.name.starts_with("nccl_"); }

/// A job's file or preset. The file is read once, so that a pipe serves too.
class JobSource {
 public:
  /// That of --from, which may hold a job's Options. Without that option it holds nothing.
  explicit JobSource(const Options& given);
  JobSource(std::string path, std::string text) : path_(std::move(path)), text_(std::move(text)) {}

  const std::string& path() const { return path_; }
  /// Absent for a preset.
  const std::optional<std::string>& text() const { return text_; }

  /// The given options, with its own beneath them.
  Options beneath(const Options& given, Warnings& warnings) const;

  /// For a file of Axolotl, LLaMA-Factory, TRL, Trainer or accelerate: what its program can run, and the way back into
  /// the file. `beneath` gives the warnings.
  std::optional<FineTuning> fine_tuning(const Options& given) const;

 private:
  std::string path_;
  std::optional<Options> preset_;
  std::optional<std::string> text_;
};

/// The options with those of the --from file or preset beneath them.
Options with_job_source(const Options& given, Warnings& warnings);

/// The model of --model, a preset, a Hub id, a config.json, its folder or a Model, with the shape options applied. Its
/// size does not overflow.
Model load_model(const Options& options, Warnings& warnings);

/// The valid job that the options, --from and --model describe. Throws InputError with all that is wrong.
Job load_job(const Options& given, Warnings& warnings, LastRead<Model>* last_model = nullptr);

/// The workload of the file or folder in the option "workload" if there is one, and otherwise that of the job.
Workload load_workload(const Options& given, Warnings& warnings);

}  // namespace tutti
