#include "sweep/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/fail.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/versioned.hpp"

namespace tutti::sweep {
namespace {

constexpr int record_version = 1;

void require_done(const std::error_code& error, const std::string& path, std::string_view action) {
  if (error) fail<Error>("{}: cannot be {}: {}", path, action, error.message());
}

int open_for_lock(const std::string& path) { return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666); }

}  // namespace

// A file that cannot be seen must not pass for one that is not there: its job would be taken for lost.
bool exists(const std::string& path) {
  if (::access(path.c_str(), F_OK) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR) fail<Error>("{}: cannot be read: {}", path, std::strerror(errno));
  return false;
}

std::string absolute_path(const std::string& path) {
  std::string whole = std::filesystem::weakly_canonical(std::filesystem::absolute(path)).string();
  if (whole.size() > 1 && whole.ends_with('/')) whole.pop_back();
  return whole;
}

std::vector<std::string> names_in(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    std::string name = entry.path().filename().string();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  require_done(error, folder, "listed");
  std::ranges::sort(names);
  return names;
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  require_done(error, path, "made");
}

void make_link(const std::string& target, const std::string& path) {
  std::error_code error;
  std::filesystem::create_symlink(target, path, error);
  require_done(error, path, "made");
}

void remove_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  require_done(error, path, "removed");
}

void move_folder(const std::string& from, const std::string& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  require_done(error, to, "made");
}

std::optional<Value> read_record(const std::string& path, std::string_view kind) {
  if (!exists(path)) return std::nullopt;
  Value record = parse_json(read_text(path), path);
  version_of(record, kind, record_version, path);
  return record;
}

void write_record(const std::string& path, std::string_view kind, const Value& content) {
  write_atomically(path, to_json(versioned(kind, record_version, content)) + '\n');
}

bool claim_record(const std::string& path, std::string_view kind, const Value& content) {
  const std::string draft = path + ".draft";
  ::unlink(draft.c_str());
  write_record(draft, kind, content);
  const int cause = ::link(draft.c_str(), path.c_str()) == 0 ? 0 : errno;
  ::unlink(draft.c_str());
  if (cause != 0 && cause != EEXIST) fail<Error>("{}: cannot be made: {}", path, std::strerror(cause));
  return cause == 0;
}

FileLock::FileLock(const std::string& path) : file_(open_for_lock(path)) {
  if (!file_) fail<Error>("{}: cannot be opened: {}", path, std::strerror(errno));
  while (::flock(file_.get(), LOCK_EX) != 0) {
    const int cause = errno;
    if (cause == EINTR) continue;
    fail<Error>("{}: cannot be locked: {}. A sweep needs a file system with flock", path, std::strerror(cause));
  }
}

std::optional<FileLock> FileLock::if_free(const std::string& path) {
  FileLock lock(open_for_lock(path));
  if (!lock.file_ || ::flock(lock.file_.get(), LOCK_EX | LOCK_NB) != 0) return std::nullopt;
  return lock;
}

bool FileLock::is_held(const std::string& path) {
  const FileLock probe(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return probe.file_ && ::flock(probe.file_.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace tutti::sweep
