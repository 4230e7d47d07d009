#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/warnings.hpp"
#include "job/job.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

struct WrittenFile {
  std::string name;  ///< Its path.
  std::string text;
};

/// A fine-tune as Axolotl, LLaMA-Factory, TRL, Transformers' Trainer or accelerate would run it.
class FineTuning {
 public:
  /// Reads a config or a launch script, and the files that it names. Gives nothing for a file of none of these
  /// programs. `given` holds the flags beside --from.
  static std::optional<FineTuning> read(std::string_view text, const std::string& path, const Options& given,
                                        Warnings& warnings);

  /// "Axolotl", for messages.
  std::string_view program() const;

  /// As the readers of frameworks/configs.hpp give them. The type of the weights and the settings depend on the
  /// framework, so with another --framework they are those that the program would have under it.
  Options options(const Options& given, Warnings& warnings) const;

  /// The flags that choose a framework for `options`: several sets, which cover all its layouts, where the settings
  /// depend on more than the framework. Empty if the program has no such framework.
  std::vector<Options> choices_of(std::string_view framework, Count gpus) const;

  /// Whether the program can run the job, once `write_back` has changed its files.
  std::optional<Rejection> check(const Job& job) const;

  /// The user's file with the job's batch, sequence length, checkpointing and sharding, and then the files that it
  /// needs beside it. The first is named `destination`, or else after the user's. No other name is that of a file that
  /// exists. Throws InputError if the program cannot run the job, or if the files would not read as it.
  std::vector<WrittenFile> write_back(const Job& job, Warnings& warnings, const std::string& destination = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Throws InputError, naming the program, if the document's keys are those of a trainer or tool that tutti does not
/// read.
void refuse_other_programs(const Value& document, std::string_view source);

}  // namespace tutti
