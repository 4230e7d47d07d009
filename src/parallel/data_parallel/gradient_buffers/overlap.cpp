#include "parallel/data_parallel/gradient_buffers/overlap.hpp"

#include <algorithm>
#include <numeric>

#include "parallel/slots.hpp"

namespace tutti::gradient_buffers {
namespace {

/// Gathers take slots in rotation, since only a few are in flight at once.
constexpr Slot gather_slot(std::size_t index, bool expert = false) {
  constexpr std::size_t rotation = 8;
  return static_cast<Slot>(gradient_slot + 1 + (expert ? rotation : 0) + index % rotation);
}

}  // namespace

// Dense and expert buckets each form a chain, which runs from the last to the first.
BlockId forward_with_gathers(const Context& context, const Chunk& chunk, std::span<const GradientBucket> buckets) {
  std::vector<std::size_t> order(buckets.size());
  std::iota(order.rbegin(), order.rend(), std::size_t{0});
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return buckets[index].first_use; });
  std::vector<bool> posted(buckets.size());
  BlockBuilder block(context.workload);
  const auto post = [&](std::size_t index) {
    if (!posted[index]) write_gather(block, context, buckets[index], gather_slot(index, buckets[index].expert));
    posted[index] = true;
  };
  auto next = order.begin();
  for (std::size_t index = 0; index < chunk.layers.size(); ++index) {
    const LoweredLayer& layer = *chunk.layers[index];
    if (next == order.end() || buckets[*next].first_use.layer != index) {
      block.run(layer.forward);
      continue;
    }
    for (std::size_t op = 0; op < layer.ops.size(); ++op) {
      for (; next != order.end() && buckets[*next].first_use <= Place{index, op}; ++next) {
        post(*next);
        block.wait(gather_slot(*next, buckets[*next].expert));
        if (*next > 0 && buckets[*next - 1].expert == buckets[*next].expert) post(*next - 1);
      }
      block.run(layer.ops[op].forward);
    }
    block.run(layer.after_forward);
  }
  return block.finish("forward");
}

BlockId backward_with_reductions(const Context& context, const Chunk& chunk, std::span<const GradientBucket> buckets) {
  std::vector<GradientBucket> order(buckets.begin(), buckets.end());
  std::ranges::stable_sort(order, std::greater{}, &GradientBucket::complete);
  BlockBuilder block(context.workload);
  auto next = order.begin();
  const auto post_down_to = [&](Place place) {
    for (; next != order.end() && next->complete >= place; ++next)
      write_reduction(block, context, *next, gradient_slot);
  };
  for (std::size_t index = chunk.layers.size(); index-- > 0;) {
    const LoweredLayer& layer = *chunk.layers[index];
    if (next == order.end() || next->complete.layer != index) {
      block.run(layer.backward);
      continue;
    }
    block.run(layer.before_backward);
    for (std::size_t op = layer.ops.size(); op-- > 0;) {
      post_down_to({index, op, true});
      block.run(layer.ops[op].backward);
    }
    post_down_to({index});
  }
  return block.finish("backward");
}

void align_gathers(const Context& context, StageScript& script,
                   std::span<const std::vector<GradientBucket>* const> buckets) {
  BlockBuilder block(context.workload);
  const auto post = [&](std::size_t chunk) {
    for (const GradientBucket& bucket : *buckets[chunk]) write_gather(block, context, bucket, gather_slot(chunk));
  };
  for (std::size_t chunk = 0; chunk < std::min<std::size_t>(2, buckets.size()); ++chunk) post(chunk);
  script.opening.push_back(block.finish());

  const std::vector<Action>& actions = script.list.actions;
  const std::vector<std::size_t> places = script.places_of(Action::Kind::forward);
  for (std::size_t turn = 0; turn < places.size(); ++turn) {
    const std::size_t leader_turn = turn + static_cast<std::size_t>(script.stage.index);
    if (leader_turn < places.size() && actions[places[leader_turn]].microbatch == 0) {
      const auto next = static_cast<std::size_t>(actions[places[leader_turn]].chunk) + 1;
      if (next > 1 && next < buckets.size()) post(next);
    }
    const Action& own = actions[places[turn]];
    if (own.microbatch == 0) block.wait(gather_slot(static_cast<std::size_t>(own.chunk)));
    script.lines[places[turn]].gather = block.finish();
  }
}

void align_reductions(StageScript& script, std::vector<BlockId> reductions) {
  const std::vector<std::size_t> places = script.places_of(Action::Kind::backward);
  const auto behind = static_cast<std::size_t>(script.stage.index);
  for (std::size_t turn = behind; turn < places.size(); ++turn) {
    const Action& earlier = script.list.actions[places[turn - behind]];
    if (earlier.microbatch != script.shape.microbatches - 1) continue;
    script.lines[places[turn]].reduce = std::exchange(reductions[earlier.chunk], no_block);
  }
  // The turn of these would have come after the last backward pass.
  script.closing.insert(script.closing.end(), reductions.begin(), reductions.end());
}

}  // namespace tutti::gradient_buffers
