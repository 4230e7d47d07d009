#include "sweep/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace tutti::sweep {
namespace {

// In place of a pipe: neither side can block the other, and a child's input is whole even if its parent is killed.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view text = {}) : file_(::memfd_create("tutti", MFD_CLOEXEC)) {
    if (!file_ || ::pwrite(file_.get(), text.data(), text.size(), 0) != std::ssize(text))
      fail<Error>("no file can be made in memory: {}", std::strerror(errno));
  }

  int descriptor() const { return file_.get(); }

  std::string text() const {
    std::string text(std::max<off_t>(0, ::lseek(file_.get(), 0, SEEK_END)), '\0');
    if (::pread(file_.get(), text.data(), text.size(), 0) != std::ssize(text))
      fail<Error>("a program's output cannot be read: {}", std::strerror(errno));
    return text;
  }

 private:
  Descriptor file_;
};

class ChildFiles {
 public:
  ChildFiles() { ::posix_spawn_file_actions_init(&actions_); }
  ChildFiles(const ChildFiles&) = delete;
  ChildFiles& operator=(const ChildFiles&) = delete;
  ~ChildFiles() { ::posix_spawn_file_actions_destroy(&actions_); }

  void pass(int file, int as) { ::posix_spawn_file_actions_adddup2(&actions_, file, as); }
  void open(const std::string& path, int flags, int as) {
    ::posix_spawn_file_actions_addopen(&actions_, as, path.c_str(), flags, 0666);
  }

  int spawn(std::vector<std::string> words) const {
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    pid_t process = 0;
    const int cause = ::posix_spawnp(&process, pointers[0], &actions_, nullptr, pointers.data(), environ);
    if (cause != 0) fail<UnavailableError>("{} cannot be started: {}", words[0], std::strerror(cause));
    return process;
  }

 private:
  posix_spawn_file_actions_t actions_{};
};

constexpr int inherited_lock = 9;  // The job's wrapper closes it for the user's command.

}  // namespace

Finished run_program(const std::vector<std::string>& words, std::string_view input, const FileLock* lock) {
  const MemoryFile in(input);
  const MemoryFile out;
  const MemoryFile errors;
  ChildFiles files;
  files.pass(in.descriptor(), STDIN_FILENO);
  files.pass(out.descriptor(), STDOUT_FILENO);
  files.pass(errors.descriptor(), STDERR_FILENO);
  if (lock != nullptr) files.pass(lock->descriptor(), inherited_lock);
  const int process = files.spawn(words);
  int status = 0;
  while (::waitpid(process, &status, 0) < 0) {
    if (errno != EINTR) fail<Error>("{} cannot be waited for: {}", words[0], std::strerror(errno));
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), out.text(), errors.text()};
}

int start_program(const std::vector<std::string>& words, const std::string& log, const FileLock& lock) {
  ChildFiles files;
  files.open("/dev/null", O_RDONLY, STDIN_FILENO);
  files.open(log, O_WRONLY | O_CREAT | O_APPEND, STDOUT_FILENO);
  files.pass(STDOUT_FILENO, STDERR_FILENO);
  files.pass(lock.descriptor(), inherited_lock);
  return files.spawn(words);
}

void wait_for_one(std::vector<int>& processes) {
  constexpr useconds_t pause_us = 10'000;
  while (std::erase_if(processes, [](int process) { return ::waitpid(process, nullptr, WNOHANG) != 0; }) == 0)
    ::usleep(pause_us);
}

}  // namespace tutti::sweep
