#include "formats/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/fail.hpp"
#include "formats/text/input.hpp"

namespace tutti {
namespace {

/// A device or a pipe must not be replaced, nor the file behind a descriptor, which others go on writing to.
bool is_written_in_place(const std::string& path, const std::filesystem::file_status& old) {
  if (path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/")) return true;
  return std::filesystem::exists(old) && !std::filesystem::is_regular_file(old);
}

void write_file(const std::string& path, const std::string& shown, std::ios::openmode mode,
                const std::function<void(std::ostream&)>& write) {
  std::ofstream out(path, std::ios::binary | mode);
  if (!out) fail("{}: cannot be written: {}", shown, std::strerror(errno));
  write(out);
  out.close();
  if (!out) fail<Error>("{}: writing failed: {}", shown, std::strerror(errno));
}

void flush_to_disk(const std::string& path, const std::string& shown) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool flushed = file >= 0 && ::fsync(file) == 0;
  const int cause = errno;
  if (file >= 0) ::close(file);
  if (!flushed) fail<Error>("{}: writing failed: {}", shown, std::strerror(cause));
}

}  // namespace

std::string read_text(const std::string& path) { return Input(path).text(); }

void require_destination(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::is_directory(old)) fail("{}: is a folder, but a file is to be written", path);
  fs::path changed = path;
  if (!is_written_in_place(path, old)) changed = (fs::exists(old) ? fs::canonical(path) : changed).parent_path() / ".";
  if (::access(changed.c_str(), W_OK) != 0) fail("{}: cannot be written: {}", path, std::strerror(errno));
}

void write_atomically(const std::string& path, const std::function<void(std::ostream&)>& write) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::is_directory(old)) fail("{}: is a folder, but a file is to be written", path);
  if (is_written_in_place(path, old)) return write_file(path, path, std::ios::app, write);

  const std::string target = fs::exists(old) ? fs::canonical(path).string() : path;
  const std::string draft = fmt::format("{}.{}.tmp", target, ::gettid());
  try {
    write_file(draft, path, std::ios::trunc, write);
    flush_to_disk(draft, path);
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), error);
    fs::rename(draft, target, error);
    if (error) fail<Error>("{}: cannot be replaced: {}", path, error.message());
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
}

void write_atomically(const std::string& path, std::string_view text) {
  write_atomically(path, [&](std::ostream& out) { out << text; });
}

}  // namespace tutti
