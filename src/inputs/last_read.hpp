#pragma once

#include <algorithm>
#include <optional>

#include "base/options.hpp"
#include "base/warnings.hpp"

namespace tutti {

/// What was last made of some of a table's options. Neighbouring rows mostly have the same model and cluster.
template <typename Result>
class LastRead {
 public:
  /// `read(warnings)` must depend on no options but those in `specs`. It is not called while these stay the same.
  const Result& of(const Options& options, std::initializer_list<std::span<const OptionSpec>> specs, Warnings& warnings,
                   const auto& read) {
    std::string key;
    for (const Options::Entry& entry : options.entries()) {
      if (std::ranges::none_of(specs, [&](auto some) { return find_spec(some, entry.name) != nullptr; })) continue;
      for (const std::string* text : {&entry.name, &entry.value, &entry.origin}) key.append(*text).push_back('\0');
    }
    if (!result_ || key != key_) {
      result_.reset();
      warnings_ = {};
      key_ = std::move(key);
      result_ = read(warnings_);
    }
    for (const std::string& message : warnings_.messages()) warnings.add(message);
    return *result_;
  }

 private:
  std::string key_;
  std::optional<Result> result_;
  Warnings warnings_;
};

}  // namespace tutti
