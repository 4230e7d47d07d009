#include "api/watchdog_input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/files.hpp"
#include "logs/training_log.hpp"
#include "traces/recognise.hpp"

namespace tutti::api {

std::vector<std::string> watchdog_files(std::span<const std::string> paths, Warnings& warnings) {
  if (paths.size() == 1 && !is_folder(paths[0])) return {};
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    for (std::string& file : is_folder(path) ? files_in(path) : std::vector{path}) files.push_back(std::move(file));
  }
  std::vector<std::string> logs;
  std::vector<std::string> faults;
  const auto attempt = [&](const std::string& file, const auto& read) {
    try {
      read();
      return true;
    } catch (const InputError& error) {
      if (std::ranges::count(paths, file) > 0) throw;
      faults.emplace_back(error.what());
      return false;
    }
  };
  for (const std::string& file : files) {
    FileKind kind = FileKind::unknown;
    if (attempt(file, [&] { kind = recognise(Input(file).head()); })) logs.push_back(file);
    if (lists_calls(kind) || kind == FileKind::timers) return {};
  }
  bool has_watchdog = false;
  std::erase_if(logs, [&](const std::string& file) {
    return !attempt(file, [&] { has_watchdog = is_watchdog_log(read_log(file)) || has_watchdog; });
  });
  if (!has_watchdog) return {};
  for (const std::string& fault : faults)
    warnings.add(fmt::format("{}; it is passed over, so any ranks that wrote to it seem silent", fault));
  return logs;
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
