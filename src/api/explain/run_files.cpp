#include "api/explain/run_files.hpp"

#include <algorithm>
#include <map>

#include "api/watchdog_input.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"
#include "io/files.hpp"

namespace tutti::api {
namespace {

using PathsByKind = std::map<FileKind, std::vector<std::string>>;

/// What a run writes about its own course, as against its settings.
bool tells_of_run(FileKind kind) {
  return kind == FileKind::kineto || kind == FileKind::timers || kind == FileKind::flight_recorder || is_run_log(kind);
}

void add_by_kind(const std::string& path, PathsByKind& by_kind, Warnings& warnings) {
  if (!is_folder(path)) return by_kind[RecognisedFile(path).kind()].push_back(path);
  for (const std::string& inside : files_in(path)) {
    try {
      if (const FileKind kind = RecognisedFile(inside).kind(); tells_of_run(kind)) by_kind[kind].push_back(inside);
    } catch (const InputError& error) {
      warnings.add(fmt::format("{}; it is passed over", error.what()));
    }
  }
}

}  // namespace

RunFiles::RunFiles(std::span<const std::string> paths, const Given<FileKind>& wanted, Warnings& warnings)
    : source_(paths.size() == 1 ? paths[0] : fmt::format("{} and {} more", paths[0], paths.size() - 1)) {
  if (!wanted) paths_ = watchdog_files(paths, warnings);
  if (!paths_.empty()) {
    kind_ = FileKind::watchdog_log;
    return;
  }
  PathsByKind by_kind;
  if (paths.size() == 1 && !is_folder(paths[0])) {
    only_ = std::make_unique<RecognisedFile>(paths[0]);
    by_kind[only_->kind()] = {paths[0]};
  } else {
    for (const std::string& path : paths) add_by_kind(path, by_kind, warnings);
  }
  if (by_kind.empty()) fail("{}: holds no profiler trace, table of timers or log of a run", source_);
  if (wanted && !by_kind.contains(*wanted)) wanted.reject(fmt::format("{} holds no such file", source_));
  const auto telling = std::ranges::find_if(by_kind, tells_of_run, &PathsByKind::value_type::first);
  kind_ = wanted.value_or((telling != by_kind.end() ? telling : by_kind.begin())->first);
  paths_ = std::move(by_kind.extract(kind_).mapped());
  if (wanted) return;
  for (const auto& [kind, others] : by_kind) {
    warnings.add(fmt::format("{}: passing over {} of another kind ({}), such as {}", source_,
                             counted(std::ssize(others), "file"), description_of(kind), others.front()));
  }
}

std::unique_ptr<RecognisedFile> RunFiles::open(std::size_t index) {
  return only_ ? std::move(only_) : std::make_unique<RecognisedFile>(paths_.at(index));
}

}  // namespace tutti::api
