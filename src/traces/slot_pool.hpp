#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "traces/trace.hpp"

namespace tutti {

/// Gives each posted call a slot until its wait. When they run out, the last one is shared.
class SlotPool {
 public:
  Slot take(Count request) {
    if (request == unlisted) return no_slot;
    if (const auto held = held_.find(request); held != held_.end()) return held->second;
    const auto free = std::find(busy_.begin(), busy_.end() - 1, false);
    if (request == TraceEntry::never_awaited) return slot_count - 1;
    *free = true;
    return held_[request] = static_cast<Slot>(free - busy_.begin());
  }

  Slot release(Count request) {
    const auto held = held_.extract(request);
    if (held.empty()) return no_slot;
    busy_.at(held.mapped()) = false;
    return held.mapped();
  }

 private:
  std::map<Count, Slot> held_;
  std::array<bool, slot_count> busy_{};
};

}  // namespace tutti
