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
    if (shape_.chunks == 1) return {Action::Kind::forward, paired, 0, turn};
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
  warm_up = std::min(warm_up + shape.extra_warm_up, turns.count());
  ActionList list;
  list.actions.reserve(std::min(2 * turns.count(), 16 * (turns.period() + 1)));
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

/// The alternating list with each backward split. The weight gradients come `delay` backwards late.
ActionList with_late_weight_gradients(const PipelineShape& shape, Count warm_up, Count delay) {
  const Turns turns(shape);
  ActionList list;
  const auto add = [&](Count turn, Action::Kind kind) {
    if (turn >= 0 && turn < turns.count()) list.actions.emplace_back(turns.backward(turn)).kind = kind;
  };
  for (Count turn = -warm_up; turn < turns.count() + delay; ++turn) {
    if (warm_up + turn < turns.count()) list.actions.push_back(turns.forward(warm_up + turn));
    add(turn, Action::Kind::input_gradient);
    add(turn - delay, Action::Kind::weight_gradient);
  }
  return list;
}

/// `Depth` is 1 for ZB-H1 and 2 for ZB-H2.
template <Count Depth>
Count zero_bubble_warm_up(const PipelineShape& shape, Count stage) {
  return Depth * later_stages(shape, stage) + (shape.chunks - 1) * shape.group;
}

template <Count Depth>
constexpr Schedule zero_bubble_schedule() {
  Schedule schedule = alternating_schedule<zero_bubble_warm_up<Depth>>();
  schedule.actions = [](const PipelineShape& shape, Count stage) {
    return with_late_weight_gradients(shape, zero_bubble_warm_up<Depth>(shape, stage), Depth * stage);
  };
  schedule.lists_every_action = true;
  // ZB-H2's stages start one after another and end so too, so that steps interlock. Cut where the first stage ends, a
  // stage has as many weight gradients left as there are stages before it.
  if (Depth == 2)
    schedule.carried = [](const PipelineShape& shape, Count stage) { return std::min(stage, shape.microbatches); };
  return schedule;
}

Count listed_held(const PipelineShape& shape, Count stage, Count chunk) {
  const std::vector<Action>& actions = shape.listed->stages[stage];
  return std::count_if(actions.begin(), std::ranges::find_if_not(actions, &Action::is_forward),
                       [&](const Action& action) { return action.chunk == chunk; });
}

}  // namespace

constinit const Schedule gpipe_schedule = alternating_schedule<gpipe_warm_up>();
constinit const Schedule one_f_one_b_schedule = alternating_schedule<later_stages>();
constinit const Schedule interleaved_schedule = alternating_schedule<interleaved_warm_up>();
constinit const Schedule zb_h1_schedule = zero_bubble_schedule<1>();
constinit const Schedule zb_h2_schedule = zero_bubble_schedule<2>();
constinit const Schedule listed_schedule{
    .stage_of = [](const PipelineShape& shape, Count chunk) { return shape.listed->stage_of[chunk]; },
    .actions = [](const PipelineShape& shape, Count stage) { return ActionList{shape.listed->stages[stage]}; },
    .held = listed_held,
    .lists_every_action = true};

const Schedule& schedule_of(const Layout& layout) {
  switch (layout.named_schedule()) {
    case ScheduleKind::gpipe:
      return gpipe_schedule;
    case ScheduleKind::interleaved:
      return interleaved_schedule;
    case ScheduleKind::interleaved_zero_bubble:
    case ScheduleKind::zb_h1:
      return zb_h1_schedule;
    case ScheduleKind::zb_h2:
      return zb_h2_schedule;
    case ScheduleKind::zbv:
      return zbv_schedule;
    case ScheduleKind::dualpipev:
      return dualpipev_schedule;
    case ScheduleKind::listed:
      return listed_schedule;
    default:
      return one_f_one_b_schedule;
  }
}

std::vector<Action> every_action(const Schedule& schedule, const PipelineShape& shape, Count stage) {
  ActionList list = schedule.actions(shape, stage);
  if (schedule.lists_every_action) return std::move(list.actions);
  std::vector<Action> all;
  std::vector<Count> passed(2 * shape.chunks);
  const auto copy = [&](std::size_t begin, std::size_t end) {
    for (std::size_t place = begin; place < end; ++place) {
      const Action& action = list.actions[place];
      all.push_back({action.kind, false, action.chunk, passed[2 * action.chunk + (action.is_forward() ? 0 : 1)]++});
    }
  };
  std::size_t done = 0;
  for (const ActionList::Run& run : list.repeated) {
    copy(done, run.begin);
    for (Count time = 0; time < run.times; ++time) copy(run.begin, run.end);
    done = run.end;
  }
  copy(done, list.actions.size());
  return all;
}

ActionTable action_table(const Schedule& schedule, const PipelineShape& shape) {
  ActionTable table{.microbatches = shape.microbatches};
  for (Count stage = 0; stage < shape.stages; ++stage) table.stages.push_back(every_action(schedule, shape, stage));
  for (Count chunk = 0; chunk < shape.stages * shape.chunks; ++chunk)
    table.stage_of.push_back(schedule.stage_of(shape, chunk));
  return table;
}

}  // namespace tutti
