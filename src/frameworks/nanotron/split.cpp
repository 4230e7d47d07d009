#include "frameworks/nanotron/split.hpp"

namespace tutti::nanotron {
namespace {

double cost_of(const Layer& layer, Count hidden) {
  Count rows = 0;
  for (const ResidualBlock& block : layer) {
    const auto* attention = std::get_if<AttentionBlock>(&block.body);
    rows += attention != nullptr ? 4 * attention->heads * (hidden / attention->heads)
                                 : 3 * std::get<MlpBlock>(block.body).ffn;
  }
  return static_cast<double>(rows * hidden);
}

}  // namespace

std::vector<Count> split_by_cost(const Model& model, Count padded_vocab, Count stages) {
  std::vector<double> costs;
  costs.reserve(model.decoder.types.size());
  for (const Layer& layer : model.decoder.types) costs.push_back(cost_of(layer, model.hidden));
  const auto head_cost = static_cast<double>(padded_vocab * model.hidden);
  double total = 0;
  for (const std::uint16_t type : model.decoder.layers) total += costs[type];
  total += head_cost;

  std::vector<Count> split{1};
  double running = 0;
  const auto add_block = [&](double cost) {
    ++split.back();
    running += cost;
    // Rounded as nanotron rounds it, since that decides ties.
    const double share = static_cast<double>(split.size()) / static_cast<double>(stages);
    if (running > total * share) split.push_back(0);
  };
  for (const std::uint16_t type : model.decoder.layers) add_block(costs[type]);
  for (const double cost : {0.0, head_cost, 0.0}) add_block(cost);
  ++split.back();
  return split;
}

}  // namespace tutti::nanotron
