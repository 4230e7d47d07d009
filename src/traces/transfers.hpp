#pragma once

#include "traces/trace.hpp"

// Rewrites of the sends and receives of one block.

namespace tutti {

/// For a program that every rank runs: each send gets the receive that the same send of another rank needs, in one
/// batch, and the listed receives go. In a group without sends, the receives get their sends.
void mirror_transfers(std::vector<Op>& ops);

void buffer_sends(std::vector<Op>& ops);

/// Joins neighbouring sends and receives of one group into a batch, as long as none repeats a direction.
void batch_transfers(std::vector<Op>& ops);

/// Makes a call blocking where the next operation waits for it.
void join_calls_and_waits(std::vector<Op>& ops);

}  // namespace tutti
