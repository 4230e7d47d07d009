#include "device/host_memory.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

// The number after `key` at the start of a line, or with no key the file's first word.
std::optional<Count> number_in_file(const std::string& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> words = split_words(line);
    if (key.empty() && !words.empty()) return parse_count(words[0]);
    if (words.size() > 1 && words[0] == key) return parse_count(words[1]);
  }
  return std::nullopt;
}

struct ControlGroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* reclaimable[2];
};

Count within_control_group(Count room, const std::string& root, std::string group, const ControlGroupFiles& files) {
  // A limit may be set on any ancestor.
  for (;; group.erase(group.rfind('/'))) {
    std::string folder = root;
    folder.append(files.mount).append(group).append("/");
    if (const auto limit = number_in_file(folder + files.limit)) {
      Count used = number_in_file(folder + files.usage).value_or(0);
      for (const char* key : files.reclaimable) used -= number_in_file(folder + "memory.stat", key).value_or(0);
      room = std::min(room, *limit - std::max<Count>(used, 0));
    }
    if (group.find('/') == std::string::npos) return room;
  }
}

}  // namespace

Count free_host_bytes(const std::string& root) {
  constexpr ControlGroupFiles version_2{
      "/sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file", "active_file"}};
  constexpr ControlGroupFiles version_1{"/sys/fs/cgroup/memory",
                                        "memory.limit_in_bytes",
                                        "memory.usage_in_bytes",
                                        {"total_inactive_file", "total_active_file"}};
  const auto kibibytes = number_in_file(root + "/proc/meminfo", "MemAvailable:");
  Count room = kibibytes ? *kibibytes * 1024 : ::sysconf(_SC_AVPHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    room = within_control_group(room, root, std::string(fields[2]), fields[1].empty() ? version_2 : version_1);
  }
  return std::max<Count>(room, 0);
}

}  // namespace tutti
