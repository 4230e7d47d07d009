#pragma once

#include <algorithm>
#include <vector>

namespace tutti {

/// A rank's place in the tree along which the ranks tell each other things. A rank's parent is its number with the last
/// non-zero octal digit cleared, so each subtree is a range of ranks, and eight ranks of a host have one link out of
/// it.
struct RankTree {
  static constexpr int radix = 8;

  int rank = 0;
  int size = 1;

  /// Not of rank 0.
  int parent() const { return rank - rank % (span() * radix); }
  /// One past the last rank at or below this one.
  int end() const { return std::min(size, rank + span()); }

  /// In ascending order.
  std::vector<int> children() const {
    std::vector<int> found;
    for (int step = 1; rank + step < end(); step *= radix) {
      for (int digit = 1; digit < radix && rank + digit * step < end(); ++digit) found.push_back(rank + digit * step);
    }
    return found;
  }

 private:
  int span() const {
    if (rank == 0) return size;
    int ranks = 1;
    while (rank % (ranks * radix) == 0) ranks *= radix;
    return ranks;
  }
};

}  // namespace tutti
