#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

namespace tutti {

/// What the user should know although the work went on. Pure code collects these; the caller shows them.
class Warnings {
 public:
  /// A message that is already there is dropped.
  void add(std::string message) {
    if (known_.insert(message).second) messages_.push_back(std::move(message));
  }

  const std::vector<std::string>& messages() const { return messages_; }

 private:
  std::vector<std::string> messages_;
  std::set<std::string> known_;
};

}  // namespace tutti
