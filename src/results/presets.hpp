#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/value.hpp"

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

/// A preset as a device file, to start one's own from.
struct DeviceFile {
  std::string_view yaml;  ///< With the source of each figure.
  Value document;
};

}  // namespace tutti
