#pragma once

#include <span>

#include "device/device.hpp"
#include "transport/call.hpp"

// Data whose arrival can be checked. Every element depends on the group, the call, its sender, its receiver and its
// place in the buffer, so data that is stale, shifted, swapped or from another group is wrong. What is reduced is small
// whole numbers, of which only a few members give any for one element: the result is then exact in every type, in any
// order of operations and in a group of any size.

namespace tutti {

/// Which call this is, in terms on which all who take part agree.
struct CallIdentity {
  std::span<const int> members;
  int position = 0;  ///< One's own.
  std::uint64_t serial = 0;
};

/// Writes the call's input, and to its output what would be wrong in every element, on the compute stream.
void prepare_data(Device& device, const Call& call, const CallIdentity& identity);

/// The elements of the output that are wrong. The call must have ended. Only an average of floating-point numbers has a
/// tolerance, of a few roundings, since libraries divide before or after they add.
Count count_wrong(Device& device, const Call& call, const CallIdentity& identity);

}  // namespace tutti
