#pragma once

#include <vector>

#include "job/job.hpp"

namespace tutti::nanotron {

/// After the decoder layers come the final norm, the head, a cast of the logits and the loss.
inline constexpr Count output_blocks = 4;

/// nanotron's split by cost, as the blocks of each stage. A layer costs its matrices, counted as if every head had its
/// own key and value; the head costs its matrix; the embedding and the other blocks are free. Each block goes on the
/// current stage, and the next stage begins once the running cost is above that stage's share. Stages that get no block
/// are left out, so there may be fewer than `stages`.
std::vector<Count> split_by_cost(const Model& model, Count padded_vocab, Count stages);

}  // namespace tutti::nanotron
