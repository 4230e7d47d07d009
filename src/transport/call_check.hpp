#pragma once

#include "transport/call.hpp"

namespace tutti {

// Each throws Error, naming the rule, for what the member at `position` of `size` may not issue.

void check_call(const Call& call, int position, int size);
void check_batch(std::span<const Call> calls, int position, int size);

/// True for the commonest valid calls, at a cost that a timed loop does not notice.
inline bool is_plainly_valid(const Call& call) {
  return call.op == Collective::all_reduce && call.elems >= 0 && call.in != nullptr && call.out != nullptr &&
         !call.uneven();
}

}  // namespace tutti
