#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct PresetEntry {
  std::string name;
  std::string about;
};

struct PresetList {
  std::string_view kind;   ///< Such as "models".
  std::string_view title;  ///< The flag that takes them.
  std::vector<PresetEntry> entries;
};

}  // namespace tutti
