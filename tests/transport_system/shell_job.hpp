#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/process.hpp"
#include "transport/launch/launcher.hpp"

namespace tutti {

inline std::string text_of_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline std::vector<std::string> numbered_entries(const std::string& folder) {
  std::vector<std::string> names;
  DIR* listing = ::opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* entry = ::readdir(listing)) {
    if (std::isdigit(entry->d_name[0]) != 0) names.emplace_back(entry->d_name);
  }
  ::closedir(listing);
  return names;
}

inline bool eventually(const std::function<bool()>& holds, int seconds = 60) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return holds();
}

/// A shell command, with $P as the rank program, and all the processes that descend from it.
class ShellJob {
 public:
  explicit ShellJob(const std::string& command) : mark_(random_token()), log_("/tmp/tutti_test_" + mark_) {
    const std::string script = "exec env " + command;
    process_ = ::fork();
    if (process_ != 0) return;
    ::setenv("TUTTI_TEST_MARK", mark_.c_str(), 1);
    ::setenv("P", RANK_PROGRAM, 1);
    ::dup2(::open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_EXCL, 0600), STDOUT_FILENO);
    ::dup2(STDOUT_FILENO, STDERR_FILENO);
    ::execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
    ::_exit(127);
  }
  ShellJob(const ShellJob&) = delete;
  ~ShellJob() {
    for (const std::string& process : processes()) ::kill(std::stoi(process), SIGKILL);
    ::unlink(log_.c_str());
  }

  void signal(int number) const { ::kill(process_, number); }
  std::string output() const { return text_of_file(log_); }
  bool says(std::string_view words) const {
    return eventually([&] { return output().find(words) != std::string::npos; });
  }

  /// The exit status, or -1.
  int wait() {
    int how = -1;
    eventually([&] { return how != -1 || ::waitpid(process_, &how, WNOHANG) > 0; }, 200);
    return how != -1 && WIFEXITED(how) ? WEXITSTATUS(how) : -1;
  }

  std::vector<std::string> processes() const {
    std::vector<std::string> found = numbered_entries("/proc");
    std::erase_if(found, [&](const std::string& each) {
      return text_of_file("/proc/" + each + "/environ").find(mark_) == std::string::npos;
    });
    return found;
  }

  /// The addresses of their TCP listeners, in the kernel's hexadecimal.
  std::vector<std::string> listeners() const {
    std::string sockets;
    for (const std::string& process : processes()) {
      const std::string folder = "/proc/" + process + "/fd/";
      for (const std::string& descriptor : numbered_entries(folder)) {
        char target[64] = "";
        if (::readlink((folder + descriptor).c_str(), target, sizeof target - 1) > 0) sockets += target;
      }
    }
    std::vector<std::string> addresses;
    std::istringstream table(text_of_file("/proc/net/tcp") + text_of_file("/proc/net/tcp6"));
    for (std::string line; std::getline(table, line);) {
      std::string cells[10];
      std::istringstream row(line);
      for (std::string& cell : cells) row >> cell;
      const bool is_ours = sockets.find("socket:[" + cells[9] + "]") != std::string::npos;
      if (cells[3] == "0A" && is_ours) addresses.push_back(cells[1].substr(0, cells[1].find(':')));
    }
    return addresses;
  }

 private:
  std::string mark_;
  std::string log_;
  pid_t process_;
};

}  // namespace tutti
