#include "parallel/data_parallel/shared_blocks.hpp"

#include <algorithm>
#include <span>
#include <tuple>

namespace tutti {
namespace {

auto compared(const Comm& call) {
  return std::tie(call.op, call.dtype, call.slot, call.after, call.batch_continues, call.buffered, call.issued_late,
                  call.group, call.splits, call.peer, call.in_elems, call.out_elems, call.routing);
}
auto compared(const Wait& wait) { return std::tie(wait.slot, wait.host); }
auto compared(const Memory& memory) { return std::tie(memory.kind, memory.bytes, memory.on_host); }
auto compared(const Copy& copy) { return std::tie(copy.stream, copy.slot, copy.after, copy.pinned, copy.bytes); }
auto compared(const Repeat& repeat) { return std::tie(repeat.block, repeat.times); }

template <typename Action>
bool same_action(const Action& left, const Action& right) {
  return compared(left) == compared(right);
}

auto compared(const ElementwiseKernel& kernel) { return std::tie(kernel.bytes, kernel.launches); }
auto compared(const HostOperations& operations) { return operations.count; }
auto compared(const HostKernel& kernel) { return kernel.bytes; }

/// Strategies write only these kinds between a model's blocks. Other kernels just go unshared.
bool same_action(const Kernel& left, const Kernel& right) {
  const auto same = [&]<typename Shape>(const Shape& shape) {
    if constexpr (requires { compared(shape); }) {
      const auto* other = std::get_if<Shape>(&right);
      return other != nullptr && compared(shape) == compared(*other);
    }
    return false;
  };
  return std::visit(same, left);
}

bool same_op(const Op& left, const Op& right) {
  const auto same = [&]<typename Action>(const Action& action) {
    const auto* other = std::get_if<Action>(&right.action);
    return other != nullptr && same_action(action, *other);
  };
  return std::visit(same, left.action) && left.label == right.label && left.in_graph == right.in_graph;
}

}  // namespace

BlockId SharedBlocks::shared(BlockId newest) {
  if (newest == no_block) return no_block;
  std::vector<Block>& blocks = workload_->blocks;
  // Repetition has a short period if it has any, and a bound keeps the search linear in the layers.
  constexpr std::size_t most_compared = 256;
  for (const BlockId id : std::span(known_).last(std::min(known_.size(), most_compared))) {
    if (blocks[id].name == blocks[newest].name && std::ranges::equal(blocks[id].ops, blocks[newest].ops, same_op)) {
      blocks.pop_back();
      return id;
    }
  }
  known_.push_back(newest);
  return newest;
}

void SharedBlocks::end_piece() { whole_.run(shared(piece_.finish())); }

BlockId SharedBlocks::finish(std::string_view name) {
  end_piece();
  return shared(whole_.finish(name));
}

}  // namespace tutti
