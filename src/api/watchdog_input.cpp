#include "api/watchdog_input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/files.hpp"
#include "traces/recognise.hpp"

namespace tutti::api {

std::vector<std::string> watchdog_files(std::span<const std::string> paths) {
  if (paths.size() == 1 && !is_folder(paths[0])) return {};
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    for (std::string& file : is_folder(path) ? files_in(path) : std::vector{path}) files.push_back(std::move(file));
  }
  std::vector<std::string> texts;
  for (const std::string& file : files) {
    try {
      const FileKind kind = recognise(Input(file).head());
      if (lists_calls(kind) || kind == FileKind::timers) return {};
      texts.push_back(file);
    } catch (const InputError&) {
      if (std::ranges::count(paths, file) > 0) throw;
    }
  }
  bool has_watchdog = false;
  std::erase_if(texts, [&](const std::string& file) {
    try {
      has_watchdog = is_watchdog_log(read_text(file)) || has_watchdog;
      return false;
    } catch (const InputError&) {
      return true;  // Such as a checkpoint or a core dump.
    }
  });
  return has_watchdog ? texts : std::vector<std::string>();
}

Hang hang_in(WatchdogReader& reader, std::string_view source, const Given<Count>& gpus, Warnings& warnings) {
  const WatchdogLog log = reader.finish(warnings);
  if (log.timeouts.empty() && log.progress.empty())
    fail("{}: holds no whole message of the NCCL watchdog; each must be on one line", source);
  if (gpus && *gpus < log.least_ranks)
    gpus.reject(fmt::format("{} is of a job of at least {} ranks", source, log.least_ranks));
  return find_hang(log, gpus);
}

}  // namespace tutti::api
