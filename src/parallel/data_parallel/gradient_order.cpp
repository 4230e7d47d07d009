#include "parallel/data_parallel/gradient_order.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace tutti {
namespace {

/// Calls `visit` with each layer from the last to the first, its order of gradients and the place of its parameters.
template <typename Visit>
void for_each_layer_backward(const Chunk& chunk, Visit visit) {
  std::size_t first = 0;
  for (const LoweredLayer* layer : chunk.layers) first += layer->parameters.size();
  const LoweredLayer* previous = nullptr;
  std::vector<std::size_t> order;
  for (const LoweredLayer* layer : chunk.layers | std::views::reverse) {
    if (std::exchange(previous, layer) != layer) order = gradient_order(*layer);
    first -= layer->parameters.size();
    visit(*layer, order, first);
  }
}

}  // namespace

std::vector<std::size_t> gradient_order(const LoweredLayer& layer, bool one_function) {
  std::vector<std::size_t> order(layer.parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t place) { return !layer.parameters[place].trained(); });
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t place) {
    const LocalParameter& local = layer.parameters[place];
    const bool is_bias =
        local.parameter->role == Parameter::Role::bias && std::holds_alternative<op::Linear>(*local.leaf->op);
    return std::pair(local.op, local.parameter->added_later || (is_bias && !one_function));
  });
  return order;
}

std::vector<std::size_t> gradient_order(const Chunk& chunk) {
  std::vector<std::size_t> all;
  for_each_layer_backward(chunk, [&](const LoweredLayer& /*layer*/, const auto& order, std::size_t first) {
    for (const std::size_t place : order) all.push_back(first + place);
  });
  return all;
}

void write_backward(BlockBuilder& block, const LoweredLayer& layer, std::span<const std::size_t> order,
                    const std::function<void(std::size_t)>& on_gradient) {
  block.run(layer.before_backward);
  auto next = order.begin();
  for (std::size_t op = layer.ops.size(); op-- > 0;) {
    block.run(layer.ops[op].backward);
    for (; next != order.end() && layer.parameters[*next].op >= op; ++next) on_gradient(*next);
  }
}

void write_backward(SharedBlocks& blocks, const Chunk& chunk, const std::function<void(std::size_t)>& on_gradient) {
  for_each_layer_backward(chunk, [&](const LoweredLayer& layer, const auto& order, std::size_t first) {
    write_backward(blocks.piece(), layer, order, [&](std::size_t place) { on_gradient(first + place); });
    blocks.end_piece();
  });
}

}  // namespace tutti
