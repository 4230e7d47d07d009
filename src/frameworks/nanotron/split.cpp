#include "frameworks/nanotron/split.hpp"

namespace tutti::nanotron {

std::vector<StageBlocks> split_by_cost(const Model& model, Count padded_vocab, Count stages) {
  const Count layer_cost = (4 * model.heads * (model.hidden / model.heads) + 3 * model.ffn) * model.hidden;
  const Count head_cost = padded_vocab * model.hidden;
  const double total =
      static_cast<double>(layer_cost) * static_cast<double>(model.layers) + static_cast<double>(head_cost);
  std::vector<StageBlocks> split(1);
  double running = 0;
  Count layers = 0;
  int tail = 0;
  const auto add_cost = [&](Count cost) {
    running += static_cast<double>(cost);
    // Rounded as nanotron rounds it, since that decides ties.
    const double share = static_cast<double>(split.size()) / static_cast<double>(stages);
    if (running > total * share) split.push_back({layers, 0, tail, tail});
  };
  while (layers < model.layers) {
    ++layers;
    ++split.back().layers;
    add_cost(layer_cost);
  }
  for (const Tail block : {Tail::final_norm, Tail::head, Tail::cast}) {
    split.back().tail_end = ++tail;
    add_cost(block == Tail::head ? head_cost : 0);
  }
  split.back().tail_end = ++tail;
  return split;
}

}  // namespace tutti::nanotron
