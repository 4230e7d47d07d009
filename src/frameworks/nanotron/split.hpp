#pragma once

#include <vector>

#include "job/job.hpp"

namespace tutti::nanotron {

/// The blocks after the decoder layers, in order.
enum class Tail : std::uint8_t { final_norm, head, cast, loss };

/// What one stage holds. The first also holds the embedding.
struct StageBlocks {
  Count first_layer = 0;
  Count layers = 0;
  int tail_begin = 0;  ///< The range of Tail that it holds.
  int tail_end = 0;

  bool holds(Tail block) const { return tail_begin <= static_cast<int>(block) && static_cast<int>(block) < tail_end; }
  bool has_parameters() const { return layers > 0 || holds(Tail::final_norm) || holds(Tail::head); }
};

/// nanotron's split by cost. A layer costs its matrices, counted as if every head had its own key and value; the head
/// costs its matrix; the other blocks are free. Each block goes on the current stage, and the next stage begins once
/// the running cost is above that stage's share. Stages that get no block are left out, so there may be fewer than
/// `stages`.
std::vector<StageBlocks> split_by_cost(const Model& model, Count padded_vocab, Count stages);

}  // namespace tutti::nanotron
