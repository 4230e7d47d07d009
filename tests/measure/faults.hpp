#pragma once

#include <atomic>
#include <memory>

#include "support/threads.hpp"

namespace tutti {

/// A world that flips one bit of what rank 1 gets in its `nth` call of this kind that has an output.
inline ThreadWorld corrupting_world(int ranks, Collective op, int nth = 0) {
  const auto seen = std::make_shared<std::atomic<int>>(0);
  return {.ranks = ranks, .after = [=](int rank, const Call& call) {
            if (rank == 1 && call.op == op && (*seen)++ == nth) *static_cast<std::byte*>(call.out) ^= std::byte{1};
          }};
}

}  // namespace tutti
