#include <algorithm>
#include <array>
#include <deque>

#include "parallel/pipeline/schedule.hpp"

namespace tutti {
namespace {

// A stage's two chunks.
constexpr Count down = 0;
constexpr Count up = 1;

Count stage_in_v(const PipelineShape& shape, Count chunk) {
  return chunk < shape.stages ? chunk : 2 * shape.stages - 1 - chunk;
}

/// Each chunk takes the micro-batches in order. Those that the step does not have are left out.
class ListWriter {
 public:
  using enum Action::Kind;

  explicit ListWriter(Count microbatches) : microbatches_(microbatches) {}

  void add(Action::Kind kind, Count chunk, bool paired = false) {
    const Action action{kind, paired, chunk, passed_.at(chunk).at(kind == forward ? 0 : 1)++};
    if (kind == input_gradient) waiting_.push_back({weight_gradient, false, chunk, action.microbatch});
    keep(action);
  }
  void add_pair(Count forward_chunk, bool overlapped = true) {
    add(forward, forward_chunk, overlapped);
    add(backward, 1 - forward_chunk);
  }
  /// Of the oldest input gradient that still lacks it, on this chunk if one is given.
  void add_weight_gradient(std::optional<Count> chunk = std::nullopt) {
    const auto oldest = chunk ? std::ranges::find(waiting_, *chunk, &Action::chunk) : waiting_.begin();
    if (oldest == waiting_.end()) return;
    keep(*oldest);
    waiting_.erase(oldest);
  }
  void add_split_backward(Count chunk) {
    add(input_gradient, chunk);
    add_weight_gradient(chunk);
  }

  ActionList finish() { return std::move(list_); }

 private:
  void keep(const Action& action) {
    if (action.microbatch < microbatches_) list_.actions.push_back(action);
  }

  Count microbatches_;
  std::array<std::array<Count, 2>, 2> passed_{};
  std::deque<Action> waiting_;
  ActionList list_;
};

void repeat(Count times, const auto& write) {
  for (Count time = 0; time < times; ++time) write();
}

ActionList zbv_actions(const PipelineShape& shape, Count stage) {
  using enum Action::Kind;
  const Count from_here = shape.stages - stage;
  ListWriter list(shape.microbatches);
  const auto turn_up = [&] {
    list.add(forward, up);
    list.add_split_backward(up);
  };
  repeat(2 * from_here - 1, [&] { list.add(forward, down); });
  repeat(stage, [&] {
    list.add(forward, up);
    list.add(forward, down);
  });
  repeat(from_here, turn_up);
  repeat(std::max(shape.microbatches, 2 * shape.stages - 1) - shape.stages, [&] {
    list.add(forward, down);
    list.add_split_backward(down);
    turn_up();
  });
  repeat(stage, [&] {
    list.add(input_gradient, down);
    list.add(input_gradient, up);
  });
  repeat(from_here, [&] { list.add_split_backward(down); });
  for (const Count chunk : {up, down}) repeat(stage, [&] { list.add_weight_gradient(chunk); });
  return list.finish();
}

ActionList dualpipev_actions(const PipelineShape& shape, Count stage) {
  using enum Action::Kind;
  const Count later = shape.stages - stage - 1;
  ListWriter list(shape.microbatches);
  repeat(2 * later, [&] { list.add(forward, down); });
  repeat(stage + 1, [&] {
    list.add(forward, down);
    list.add(forward, up);
  });
  repeat(later, [&] {
    list.add_split_backward(up);
    list.add(forward, up);
  });
  for (Count turn = 0; turn < shape.microbatches - 2 * shape.stages + stage + 1; ++turn) {
    list.add_pair(down, turn > 0 || later > 0);
    list.add_pair(up);
  }
  repeat(later, [&] {
    list.add(backward, up);
    list.add_pair(up);
  });
  for (Count turn = 0; turn < 2 * (stage + 1); ++turn)
    list.add(turn <= stage ? backward : input_gradient, turn % 2 == 0 ? up : down);
  repeat(later, [&] {
    list.add_weight_gradient();
    list.add(input_gradient, down);
  });
  repeat(stage + 1, [&] { list.add_weight_gradient(); });
  return list.finish();
}

/// `Extra` forwards of the last stage come between the warm-up and its first backward.
template <Count Extra>
Count held_in_v(const PipelineShape& shape, Count stage, Count chunk) {
  const Count downward = 2 * shape.stages - stage - 1 + (stage == shape.stages - 1 ? Extra : 0);
  return std::min(chunk == up ? stage + 1 : downward, shape.microbatches);
}

}  // namespace

constinit const Schedule zbv_schedule{stage_in_v, zbv_actions, held_in_v<0>, true};
constinit const Schedule dualpipev_schedule{stage_in_v, dualpipev_actions, held_in_v<1>, true};

}  // namespace tutti
