#pragma once

#include <limits>
#include <span>
#include <vector>

#include "reduce/layout.hpp"
#include "reduce/node.hpp"

namespace tutti {

/// Runs buckets, a chunk at a time. One thread at a time may use it.
///
/// Each rank *packs* its values of a chunk into shared memory, as the wire type. The chunk is cut into one piece for
/// each lane of each node, a lane being a local rank that every node has. A piece's owner *sums* all ranks' values of
/// it in rank order; those from other nodes reach it through their own rank of its lane, and the result returns the
/// same way, once to each node. Every rank then *unpacks* the chunk from its node's shared memory. The three stages
/// work on consecutive chunks, so that a rank seldom waits, and a tensor's lines are still cached when they are
/// written. A broadcast is the case in which only the root has values.
class ReducePipeline {
 public:
  static constexpr std::int64_t no_overflow = std::numeric_limits<std::int64_t>::max();

  ReducePipeline(Network& network, SharedNode& node) : network_(network), node_(node) {}

  /// Gives the least index of a tensor that this rank saw overflow fp16, or `no_overflow`.
  std::int64_t run(const PlanLayout& layout, const ReduceBucket& bucket, std::span<const TensorData> tensors);

  /// The least of each vote over all ranks.
  SharedNode::Votes least(const SharedNode::Votes& votes);

  int rank() const { return network_.rank(); }
  int size() const { return network_.size(); }

 private:
  class BucketRun;

  Network& network_;
  SharedNode& node_;
  std::uint64_t chunks_done_ = 0;
  std::vector<std::byte> outgoing_;
  std::vector<std::byte> incoming_;
};

/// The bytes that the largest node sends without `presum`, over those that a ring through all ranks sends from it.
double traffic_over_ring(const RankPlaces& places);

}  // namespace tutti
