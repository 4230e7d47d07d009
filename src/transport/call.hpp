#pragma once

#include <span>

#include "base/collective.hpp"
#include "numeric/arithmetic.hpp"

namespace tutti {

/// One member's part in a communication call. Buffers are memory of the transport's device.
///
/// A share is what one member gives or gets. With n members, and shares packed in the members' order:
///
///   op                       in                     out                    in place
///   all_reduce, reduce       elems                  elems (reduce: root)   in == out
///   broadcast                elems (root)           elems                  in == out
///   all_gather, gather       a share                n shares (gather: root)  in is one's own share of out
///   reduce_scatter, scatter  n shares (scatter: root)  a share             out is one's own share of in
///   all_to_all               n shares               n shares               not allowed
///   send; recv               elems; nothing         nothing; elems
///
/// Every share has `elems` elements, unless counts are given. Then `elems` is ignored, and every member gives n of
/// them: `out_counts` for all_gather and gather, `in_counts` for reduce_scatter and scatter, both for all_to_all.
struct Call {
  Collective op = Collective::barrier;
  DType dtype = DType::uint8;
  ReduceOp reduction = ReduceOp::sum;
  /// A send that ends at once, without waiting for its receive. Its data is copied.
  bool buffered = false;
  int peer = 0;  ///< The position in the group of the root, or of the other end of a send or receive.
  const void* in = nullptr;
  void* out = nullptr;
  Count elems = 0;
  std::span<const Count> in_counts;
  std::span<const Count> out_counts;

  bool uneven() const { return !in_counts.empty() || !out_counts.empty(); }
};

constexpr bool reduces(Collective op) {
  return op == Collective::all_reduce || op == Collective::reduce_scatter || op == Collective::reduce;
}

/// The elements that the member at `position` of `size` reads from `in`, and writes to `out`.
Count input_elems(const Call& call, int position, int size);
Count output_elems(const Call& call, int position, int size);

}  // namespace tutti
