#pragma once

#include <cstddef>
#include <vector>

#include "transport/call.hpp"

namespace tutti {

/// Where each member's share lies in a packed buffer.
class Shares {
 public:
  /// The shares of a call's `in` or `out`, as `counts` is its in_counts or out_counts.
  Shares(const Call& call, std::span<const Count> counts, int size) : Shares(call.dtype) {
    for (int i = 0; i < size; ++i) starts_.push_back(starts_.back() + (counts.empty() ? call.elems : counts[i]));
  }

  /// `elems` divided as evenly as they go.
  static Shares dividing(Count elems, DType type, int size) {
    Shares shares(type);
    for (int i = 0; i < size; ++i)
      shares.starts_.push_back(shares.starts_.back() + elems / size + (i < elems % size ? 1 : 0));
    return shares;
  }

  Count total_elems() const { return starts_.back(); }
  Count start(int member) const { return starts_[member]; }
  Count elems(int member) const { return starts_[member + 1] - starts_[member]; }
  Count bytes(int member) const { return elems(member) * element_bytes_; }

  std::byte* in(void* buffer, int member) const {
    return static_cast<std::byte*>(buffer) + start(member) * element_bytes_;
  }
  const std::byte* in(const void* buffer, int member) const { return in(const_cast<void*>(buffer), member); }

 private:
  explicit Shares(DType type) : element_bytes_(bytes_of(type)) {}

  Count element_bytes_;
  std::vector<Count> starts_{0};
};

}  // namespace tutti
