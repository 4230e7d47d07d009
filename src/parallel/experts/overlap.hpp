#pragma once

#include "lowering/options.hpp"

// For passes that were lowered for a job with `ep_overlap`, which marks their expert traffic.

namespace tutti {

/// One micro-batch's pass through a chunk, and the block that then sends its result on.
struct PassAndSend {
  BlockId pass = no_block;
  BlockId send = no_block;
};

/// One block that runs both passes, of different micro-batches, each beside the other's expert traffic. They take
/// turns, and a turn ends where a pass posts a dispatch or a combine:
///
///     traffic   combine B    dispatch F   dispatch B   combine F
///     compute   attention F  experts B    experts F    attention B
///
/// Weight gradients in blocks of their own are put off until their turn's traffic is posted. The forward's send comes
/// before the backward's.
BlockId overlap_passes(Workload& workload, PassAndSend forward, PassAndSend backward);

/// The pass without its expert traffic and the host's waits, which is what no overlap can hide.
BlockId without_expert_traffic(Workload& workload, BlockId pass);

}  // namespace tutti
