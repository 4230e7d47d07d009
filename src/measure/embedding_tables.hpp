#pragma once

#include <map>
#include <span>

#include "base/warnings.hpp"
#include "device/device.hpp"

namespace tutti {

/// Tables on the device, and look-ups of random rows in them.
class EmbeddingTables {
 public:
  /// For the look-ups among `kernels`, the only ones that may be run. `differences` hears of tables that are cut short.
  EmbeddingTables(Device& device, std::span<const Kernel> kernels, Warnings& differences);

  void look_up(const EmbeddingBag& lookup);

 private:
  /// Serves the look-ups of one shape, which take turns through its copies and its indices.
  struct Table {
    Count copies = 0;
    Count rows = 0;
    Count most_indices = 0;
    Buffer values;
    Buffer indices;
    Count lookups = 0;
  };

  Device& device_;
  std::map<std::pair<Count, Count>, Table> tables_;  ///< By rows and width.
  Buffer sums_;
};

}  // namespace tutti
