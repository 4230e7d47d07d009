#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace tutti {

/// While it lives, marks files and folders as unfinished output, which a process that ends abruptly should remove.
class Drafts {
 public:
  /// A folder comes after its files.
  explicit Drafts(std::vector<std::string> paths);
  Drafts(const Drafts&) = delete;
  Drafts& operator=(const Drafts&) = delete;
  ~Drafts();

 private:
  std::vector<std::string> paths_;
  std::atomic<const std::vector<std::string>*>* slot_ = nullptr;
};

/// A signal handler may call this.
void remove_drafts();

/// Has Ctrl-C, SIGTERM and SIGHUP call that before they end the process. Only for a program's `main`.
void remove_drafts_on_signals();

}  // namespace tutti
