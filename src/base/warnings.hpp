#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tutti {

/// A flag, key or part of a user's file that may bear on the figures, and that they do not reflect.
struct Omission {
  std::string name;  ///< As the file spells it.
  std::string message;
};

/// What the user should know although the work went on. Pure code collects these; the caller shows them.
class Warnings {
 public:
  /// A message that is already there is dropped.
  void add(std::string message) {
    if (known_.insert(message).second) messages_.push_back(std::move(message));
  }

  /// A warning that the answer itself names too, and that --strict makes an error. `origin` is a name, or as in
  /// "run.sh: --use-sharp". Several may share a message.
  void leave_out(std::string_view origin, std::string message) {
    const std::size_t colon = origin.rfind(": ");
    std::string name(colon == std::string_view::npos ? origin : origin.substr(colon + 2));
    if (omitted_.insert(name).second) omissions_.push_back({std::move(name), message});
    add(std::move(message));
  }

  const std::vector<std::string>& messages() const { return messages_; }
  const std::vector<Omission>& omissions() const { return omissions_; }

 private:
  std::vector<std::string> messages_;
  std::set<std::string> known_;
  std::vector<Omission> omissions_;
  std::set<std::string> omitted_;
};

}  // namespace tutti
