#pragma once

#include <deque>
#include <map>

#include "workload/flat.hpp"

namespace tutti {

/// Walks a block's calls in the order in which the host issues them, as a recording lists them.
class CallCursor {
 public:
  /// `most_runs` is as for OpCursor.
  CallCursor(const Workload& workload, BlockId block, std::span<const Count> most_runs = {})
      : ops_(workload, block, most_runs) {}

  /// An operation that holds a Comm, or null at the end.
  const Op* next();
  std::string_view context() const { return ops_.context(); }

 private:
  OpCursor ops_;
  std::map<Slot, std::deque<const Op*>> late_;  ///< Those that come with the wait on their slot.
  std::deque<const Op*> due_;
};

}  // namespace tutti
