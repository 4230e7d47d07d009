#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::shell {

/// A plain variable has one item.
using Items = std::vector<std::string>;

/// A script's variables, with a record of changes by which a stretch of the script can be undone.
class Variables {
 public:
  /// Some variables' values by name. One that is unset has none.
  using Values = std::map<std::string, std::optional<Items>, std::less<>>;

  const std::map<std::string, Items, std::less<>>& all() const { return values_; }
  /// Null if it is unset.
  const Items* find(std::string_view name) const;
  /// Unsets it if there is no value. Gives the value that it had.
  std::optional<Items> set(const std::string& name, std::optional<Items> value);

  /// Records nest.
  void begin_record() { records_.emplace_back(); }
  /// What each variable that was set since `begin_record` held before. The changes stay.
  Values end_record();

 private:
  std::map<std::string, Items, std::less<>> values_;
  std::vector<Values> records_;
};

}  // namespace tutti::shell
