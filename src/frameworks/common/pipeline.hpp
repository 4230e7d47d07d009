#pragma once

#include "workload/builder.hpp"

// The orders in which a pipeline stage takes its micro-batches, over blocks that a framework supplies.

namespace tutti {

/// One micro-batch's passes through a chunk of layers.
struct Passes {
  BlockId forward = no_block;
  BlockId backward = no_block;
  BlockId first_forward = no_block;  ///< The step's first, which may wait for parameters.
  BlockId last_backward = no_block;  ///< The step's last, which may start reducing gradients.
};

/// A stage's traffic with its neighbours. A block is no_block where the neighbour is missing.
struct StageLinks {
  BlockId recv_forward = no_block;
  BlockId send_forward = no_block;
  BlockId recv_backward = no_block;
  BlockId send_backward = no_block;
  BlockId send_forward_recv_backward = no_block;
  BlockId send_backward_recv_forward = no_block;
};

/// `warm_up` forwards, then a forward and a backward in turn, then the backwards that remain. This is 1F1B when
/// `warm_up` is the number of later stages, and all-forward-all-backward when it is `microbatches` or more.
void emit_pipeline_stage(Workload& workload, BlockBuilder& step, const Passes& passes, const StageLinks& links,
                         Count warm_up, Count microbatches);

/// The order of an interleaved stage: a group of micro-batches goes through each of the stage's chunks in turn, and
/// then the next group does. Backward passes follow the same order with the chunks reversed.
struct InterleavedOrder {
  struct Turn {
    Count chunk = 0;
    Count microbatch = 0;
    /// This turn and those after it that have the same chunk. The first and the last micro-batch stand alone.
    Count alike = 1;
  };

  Count chunks = 1;
  Count microbatches = 1;
  Count group = 1;

  Count turns() const { return chunks * microbatches; }
  Count period() const { return chunks * group; }
  /// Those before a last, smaller group.
  Count turns_in_whole_groups() const { return microbatches / group * period(); }

  /// For an index below `turns()`.
  Turn at(Count index) const;
};

}  // namespace tutti
