#pragma once

#include <memory>
#include <span>
#include <string>

#include "io/input.hpp"

namespace tutti {

/// Those that list calls come first, the most telling first.
enum class FileKind : std::uint8_t {
  kineto,
  execution_trace,
  chakra,
  param,
  flight_recorder,
  aicb,
  simai,
  deepspeed_log,
  benchmark_log,
  aiob,
  timers,
  document,      ///< Other JSON or YAML, whose keys say what it is.
  script,        ///< With Megatron's flags.
  watchdog_log,  ///< A job's output in which NCCL calls time out.
  training_log,
  unknown,
};

constexpr bool lists_calls(FileKind kind) { return kind <= FileKind::deepspeed_log; }
constexpr bool is_run_log(FileKind kind) { return kind == FileKind::watchdog_log || kind == FileKind::training_log; }

/// As `inspect` reports it and --input-format takes it.
std::string_view name_of(FileKind kind);
/// The names of the kinds that list calls, in their order.
std::span<const std::string_view> call_format_names();
/// For people.
std::string_view description_of(FileKind kind);

/// By content alone. `start` may be the first part of a file.
FileKind recognise(std::string_view start);

/// Whether the text begins as JSON or YAML does, with a brace or a key and a colon. A script does neither.
bool opens_as_document(std::string_view start);

/// Throws InputError for a file of a kind that tutti writes and does not read.
void refuse_unread_export(std::string_view text, std::string_view path);

/// An open file of known kind, which can be read once, so that pipes serve too.
class RecognisedFile {
 public:
  /// Looks at the start, and at all of a text file whose start does not tell.
  explicit RecognisedFile(const std::string& path);

  FileKind kind() const { return kind_; }
  Input& input() { return *input_; }

 private:
  std::string text_;
  std::unique_ptr<Input> input_;
  FileKind kind_;
};

}  // namespace tutti
