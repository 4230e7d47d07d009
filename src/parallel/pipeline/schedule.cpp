#include "parallel/pipeline/schedule.hpp"

#include <algorithm>

namespace tutti {
namespace {

/// A stage's turns: a group of micro-batches goes through each chunk, and then the next group does. The last group may
/// be smaller. Backward passes follow the same order with the chunks reversed.
class Turns {
 public:
  explicit Turns(const PipelineShape& shape) : shape_(shape), group_(shape.chunks > 1 ? shape.group : 1) {}

  Count count() const { return shape_.chunks * shape_.microbatches; }
  Count period() const { return shape_.chunks * group_; }
  Count last_group_start() const { return (shape_.microbatches - 1) / group_ * period(); }

  Action forward(Count turn, bool paired = false) const {
    const Count first = turn / period() * group_;
    const Count size = std::min(group_, shape_.microbatches - first);
    const Count within = turn - first * shape_.chunks;
    return {Action::Kind::forward, paired, within / size, first + within % size};
  }

  Action backward(Count turn) const {
    const Action mirror = forward(turn);
    return {Action::Kind::backward, false, shape_.chunks - 1 - mirror.chunk, mirror.microbatch};
  }

  /// How many of the first `turns` are the chunk's.
  Count taken_by(Count chunk, Count turns) const {
    if (turns >= count()) return shape_.microbatches;
    const Count first = turns / period() * group_;
    const Count size = std::min(group_, shape_.microbatches - first);
    return first + std::clamp<Count>(turns - first * shape_.chunks - chunk * size, 0, size);
  }

 private:
  PipelineShape shape_;
  Count group_;
};

/// `warm_up` forwards, then a forward and a backward in turn, then the backwards that remain.
ActionList alternate(const PipelineShape& shape, Count warm_up) {
  const Turns turns(shape);
  warm_up = std::min(warm_up, turns.count());
  ActionList list;
  // `add` takes a turn, and writes actions up to `lead` turns after it.
  const auto append = [&](Count begin, Count end, Count lead, auto add) {
    const Count start = std::max(begin + 1, turns.period());
    const Count times = (std::min(end - 1, turns.last_group_start() - lead - 1) - start) / turns.period();
    for (Count turn = begin; turn < end; ++turn) {
      if (turn == start && times > 1) {
        const std::size_t first = list.actions.size();
        for (; turn < start + turns.period(); ++turn) add(turn);
        list.repeated.push_back({first, list.actions.size(), times});
        turn = start + times * turns.period();
      }
      add(turn);
    }
  };
  const Count steady = turns.count() - warm_up;
  append(0, warm_up, 0, [&](Count turn) { list.actions.push_back(turns.forward(turn)); });
  append(0, steady, warm_up, [&](Count turn) {
    list.actions.push_back(turns.forward(warm_up + turn, true));
    list.actions.push_back(turns.backward(turn));
  });
  append(steady, turns.count(), 0, [&](Count turn) { list.actions.push_back(turns.backward(turn)); });
  return list;
}

template <Count (*warm_up)(const PipelineShape&, Count)>
constexpr Schedule alternating_schedule() {
  return {.stage_of = [](const PipelineShape& shape, Count chunk) { return chunk % shape.stages; },
          .actions = [](const PipelineShape& shape, Count stage) { return alternate(shape, warm_up(shape, stage)); },
          .held = [](const PipelineShape& shape, Count stage,
                     Count chunk) { return Turns(shape).taken_by(chunk, warm_up(shape, stage) + 1); }};
}

Count gpipe_warm_up(const PipelineShape& shape, Count /*stage*/) { return shape.microbatches; }

Count later_stages(const PipelineShape& shape, Count stage) { return shape.stages - stage - 1; }

Count interleaved_warm_up(const PipelineShape& shape, Count stage) {
  return 2 * later_stages(shape, stage) + (shape.chunks - 1) * shape.group;
}

}  // namespace

constinit const Schedule gpipe_schedule = alternating_schedule<gpipe_warm_up>();
constinit const Schedule one_f_one_b_schedule = alternating_schedule<later_stages>();
constinit const Schedule interleaved_schedule = alternating_schedule<interleaved_warm_up>();

}  // namespace tutti
