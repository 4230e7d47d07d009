#pragma once

#include <string>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// Where a measurement was made.
struct RunSetting {
  std::string transport;           ///< As --transport names it.
  std::string library;             ///< The transport's library and its version.
  std::string device;              ///< Rank 0's.
  std::vector<std::string> hosts;  ///< By rank.

  Count ranks() const { return static_cast<Count>(hosts.size()); }
};

}  // namespace tutti
