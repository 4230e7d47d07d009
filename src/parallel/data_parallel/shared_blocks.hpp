#pragma once

#include <vector>

#include "workload/builder.hpp"

namespace tutti {

/// Writes long blocks in pieces and stores equal pieces once. It recovers the repetition in a program that was
/// simulated layer by layer.
class SharedBlocks {
 public:
  explicit SharedBlocks(Workload& workload) : workload_(&workload), piece_(workload), whole_(workload) {}

  /// The piece being written.
  BlockBuilder& piece() { return piece_; }
  void end_piece();
  /// The block of the pieces since the last call.
  BlockId finish(std::string_view name);

 private:
  BlockId shared(BlockId newest);

  Workload* workload_;
  BlockBuilder piece_;
  BlockBuilder whole_;
  std::vector<BlockId> known_;
};

}  // namespace tutti
