#include "frameworks/nanotron/split.hpp"

namespace tutti::nanotron {

std::vector<StageBlocks> split_by_cost(const Model& model, Count padded_vocab, Count stages) {
  // In units of the hidden size, which every cost is a multiple of. Exact, since ties decide.
  __extension__ using Cost = __int128;
  const Cost layer_cost = 4 * model.heads * (model.hidden / model.heads) + 3 * model.ffn;
  const Cost total = layer_cost * model.layers + padded_vocab;

  std::vector<StageBlocks> split(1);
  Cost running = 0;
  Count layers = 0;
  int tail = 0;
  const auto add_cost = [&](Cost cost) {
    running += cost;
    if (running * stages > total * std::ssize(split)) split.push_back({layers, 0, tail, tail});
  };
  while (layers < model.layers) {
    ++layers;
    ++split.back().layers;
    add_cost(layer_cost);
  }
  for (const Tail block : {Tail::final_norm, Tail::head, Tail::cast}) {
    split.back().tail_end = ++tail;
    add_cost(block == Tail::head ? padded_vocab : 0);
  }
  split.back().tail_end = ++tail;
  return split;
}

}  // namespace tutti::nanotron
