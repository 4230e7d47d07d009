#include "parallel/pipeline/schedule.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>

#include "support/errors.hpp"

namespace tutti {
namespace {

/// With every run written out. The micro-batches of a repeated run are those of its first time.
std::vector<Action> unrolled(const ActionList& list) {
  std::vector<Action> all;
  std::size_t done = 0;
  const auto copy = [&](std::size_t begin, std::size_t end) {
    for (std::size_t place = begin; place < end; ++place) all.push_back(list.actions[place]);
  };
  for (const ActionList::Run& run : list.repeated) {
    copy(done, run.begin);
    for (Count time = 0; time < run.times; ++time) copy(run.begin, run.end);
    done = run.end;
  }
  copy(done, list.actions.size());
  return all;
}

std::string spelled(const Schedule& schedule, const PipelineShape& shape, Count stage) {
  std::string text;
  for (const Action& action : schedule.actions(shape, stage).actions) {
    text += fmt::format("{}{}{} ", action.chunk, action.is_forward() ? 'F' : 'B', action.microbatch);
  }
  return text;
}

TEST(Schedule, FollowsThePublishedOrders) {
  EXPECT_EQ(spelled(gpipe_schedule, {2, 1, 3}, 1), "0F0 0F1 0F2 0B0 0B1 0B2 ");
  EXPECT_EQ(spelled(one_f_one_b_schedule, {3, 1, 4}, 0), "0F0 0F1 0F2 0B0 0F3 0B1 0B2 0B3 ");
  // Narayanan et al., 2021, figure 4: the last of four stages.
  EXPECT_TRUE(spelled(interleaved_schedule, {4, 2, 8, 4}, 3)
                  .starts_with("0F0 0F1 0F2 0F3 1F0 1B0 1F1 1B1 1F2 1B2 1F3 1B3 0F4 0B0 0F5 0B1 "));
}

TEST(Schedule, AListStaysShortForAnyNumberOfMicrobatches) {
  EXPECT_LT(one_f_one_b_schedule.actions({8, 1, 1'000'000}, 2).actions.size(), 30U);
  EXPECT_LT(gpipe_schedule.actions({8, 1, 1'000'000}, 2).actions.size(), 30U);
  EXPECT_LT(interleaved_schedule.actions({8, 4, 1'000'000, 8}, 2).actions.size(), 400U);
}

void expect_sound(const Schedule& schedule, const PipelineShape& shape, Count stage) {
  SCOPED_TRACE(fmt::format("stage {} of {}, {} chunks, {} micro-batches in groups of {}", stage, shape.stages,
                           shape.chunks, shape.microbatches, shape.group));
  std::map<Count, Count> forwards;
  std::map<Count, Count> backwards;
  for (const Action& action : unrolled(schedule.actions(shape, stage))) {
    for (Count chunk = 0; !action.is_forward() && backwards.empty() && chunk < shape.chunks; ++chunk) {
      ASSERT_EQ(schedule.held(shape, stage, chunk), forwards[chunk]);
    }
    const Count before = (action.is_forward() ? forwards : backwards)[action.chunk]++;
    ASSERT_EQ(action.microbatch == 0, before == 0);
    ASSERT_EQ(action.microbatch == shape.microbatches - 1, before == shape.microbatches - 1);
    if (!action.is_forward()) ASSERT_LT(before, forwards[action.chunk]);
  }
  for (Count chunk = 0; chunk < shape.chunks; ++chunk) {
    ASSERT_EQ(forwards[chunk], shape.microbatches);
    ASSERT_EQ(backwards[chunk], shape.microbatches);
  }
}

TEST(Schedule, EveryMicrobatchPassesEveryChunkOnceEachWay) {
  for (Count stages = 1; stages <= 4; ++stages) {
    for (Count stage = 0; stage < stages; ++stage) {
      for (const Count microbatches : {1, 2, 4, 5, 8, 19, 40}) {
        expect_sound(gpipe_schedule, {stages, 1, microbatches}, stage);
        expect_sound(one_f_one_b_schedule, {stages, 1, microbatches}, stage);
        for (const Count group : {stages, stages + 1}) {
          if (microbatches >= group) expect_sound(interleaved_schedule, {stages, 3, microbatches, group}, stage);
        }
      }
    }
  }
}

TEST(Schedule, EveryListReadsBackAndHoldsWhatItSays) {
  const std::pair<const Schedule*, Count> kinds[] = {{&zb_h1_schedule, 1},       {&zb_h1_schedule, 3},
                                                     {&zb_h2_schedule, 1},       {&zbv_schedule, 2},
                                                     {&interleaved_schedule, 2}, {&dualpipev_schedule, 2}};
  for (const auto& [schedule, chunks] : kinds) {
    for (Count stages = 2; stages <= 5; ++stages) {
      for (const Count groups : {1, 2, 3, 6}) {
        if (schedule == &dualpipev_schedule && groups == 1) continue;
        const PipelineShape shape{stages, chunks, groups * stages, stages};
        const std::string text = spelled(action_table(*schedule, shape));
        SCOPED_TRACE(text);
        PipelineShape listed = shape;
        listed.listed = std::make_shared<ActionTable>(parse_actions(text));
        EXPECT_EQ(spelled(*listed.listed), text);
        for (Count chunk = 0; chunk < stages * chunks; ++chunk) {
          EXPECT_EQ(schedule->held(shape, chunk % stages, chunk / stages),
                    listed_schedule.held(listed, chunk % stages, chunk / stages));
        }
      }
    }
  }
}

/// Of one chunk, with no time for transfers.
struct PassTimes {
  double forward;
  double input_gradient;
  double weight_gradient;
  double pair = forward + input_gradient + weight_gradient;
};

/// The longest that a stage idles between its first pass and its last, and the length of the step.
std::pair<double, double> bubble_and_length(const Schedule& schedule, const PipelineShape& shape, PassTimes times) {
  const ActionTable table = action_table(schedule, shape);
  std::map<std::tuple<bool, Count, Count>, double> ends;
  struct Clock {
    std::size_t next = 0;
    double now = 0;
    double idle = 0;
  };
  std::vector<Clock> clocks(shape.stages);
  const auto advance = [&](Count stage) {
    Clock& clock = clocks[stage];
    if (clock.next == table.stages[stage].size()) return false;
    const Action& first = table.stages[stage][clock.next];
    const auto actions = std::span(table.stages[stage]).subspan(clock.next, first.paired ? 2 : 1);
    const std::vector<Count> chunks = table.chunks_of(stage);
    double start = clock.now;
    for (const Action& action : actions) {
      const Count source = chunks[action.chunk] + (action.is_forward() ? -1 : 1);
      if (action.kind == Action::Kind::weight_gradient || source < 0 || source == std::ssize(table.stage_of)) continue;
      const auto sent = ends.find({action.is_forward(), source, action.microbatch});
      if (sent == ends.end()) return false;
      start = std::max(start, sent->second);
    }
    clock.idle += clock.next > 0 ? start - clock.now : 0;
    clock.now = start + (first.paired         ? times.pair
                         : first.is_forward() ? times.forward
                                              : (first.finds_input_gradient() ? times.input_gradient : 0) +
                                                    (first.finds_weight_gradient() ? times.weight_gradient : 0));
    for (const Action& action : actions)
      ends.try_emplace({action.is_forward(), chunks[action.chunk], action.microbatch}, clock.now);
    clock.next += actions.size();
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (Count stage = 0; stage < shape.stages; ++stage) moved = advance(stage) || moved;
  }
  return {std::ranges::max(clocks, {}, &Clock::idle).idle, std::ranges::max(clocks, {}, &Clock::now).now};
}

// Qi et al., "Zero Bubble Pipeline Parallelism", table 2 and section 6; DeepSeek's README of DualPipe, whose PP is the
// number of chunks and whose B is the whole backward.
TEST(Schedule, BubblesHaveThePublishedClosedForms) {
  for (const Count stages : {2, 3, 4, 8}) {
    const auto later = static_cast<double>(stages - 1);
    const PipelineShape line{stages, 1, 4 * stages};
    const PipelineShape v{stages, 2, 4 * stages};
    for (const PassTimes times : {PassTimes{10, 10, 10}, PassTimes{10, 12, 8}, PassTimes{11, 11, 7}}) {
      const auto [f, b, w, pair] = times;
      SCOPED_TRACE(fmt::format("{} stages, F {}, B {}, W {}", stages, f, b, w));
      const double work = static_cast<double>(line.microbatches) * (f + b + w);
      EXPECT_EQ(bubble_and_length(one_f_one_b_schedule, line, times).second, work + later * (f + b + w));
      EXPECT_EQ(bubble_and_length(zb_h1_schedule, line, times).second, work + later * (f + b - w));
      EXPECT_EQ(bubble_and_length(zb_h2_schedule, line, times).first, later * (f + b - 2 * w));
    }
    EXPECT_EQ(bubble_and_length(zbv_schedule, v, {10, 10, 10}).first, 0);
    const PassTimes even{10, 10, 10};
    EXPECT_EQ(bubble_and_length(dualpipev_schedule, v, even).first,
              later * (even.pair + even.input_gradient + even.weight_gradient - 3 * even.weight_gradient));
  }
}

TEST(ActionTable, IsReadAsPyTorchWritesIt) {
  constexpr std::string_view plain = "0F0 [0F1 0B0] 0I1 0W1 | 1F0 1B0 1F1 1B1";
  for (const std::string_view text :
       {"0F0,,(0F1;0B0)OVERLAP_F_B,0I1,0W1\r\n,1F0,1B0,1F1,1B1\r\n", "0f0,[0f1 0b0],0i1,0w1\n,,,\n1F0,1B0,1F1,1B1\n,,,",
        "rank,actions\n0,0F0 [0F1 0B0] 0I1 0W1 # the first\n\n1,\"1F0 1B0 1F1 1B1\""}) {
    EXPECT_EQ(spelled(parse_actions(text)), plain);
  }
}

TEST(ActionTable, AFaultIsRefusedWithItsPlace) {
  EXPECT_REFUSED(parse_actions("0F0 0B0 | 1F0 1X0"), "rank 1, action 2: '1X0' must be");
  EXPECT_REFUSED(parse_actions("0F0 0F1 0B0 0B1 | 1F0 1B0 1F1"), "rank 1 lacks 1B1, the backward of micro-batch 1");
  EXPECT_REFUSED(parse_actions("0F0 0I0 | 1F0 1B0"), "rank 0 lacks 0W0");
  EXPECT_REFUSED(parse_actions("0F0 0B0 0W0 | 1F0 1B0"), "rank 0, action 3 (0W0): that weight gradient has run before");
  EXPECT_REFUSED(parse_actions("0F0 0B0 | 1B0 1F0"), "rank 1, action 1 (1B0): its forward must come first");
  EXPECT_REFUSED(parse_actions("0F0 0B0 | 0F0 1B0"), "rank 1, action 1 (0F0): that chunk is on rank 0");
  EXPECT_REFUSED(parse_actions("0F0 0B0 | 2F0 2B0"), "no rank runs chunk 1");
  EXPECT_REFUSED(parse_actions("[0F0 0F1] | 1F0"), "rank 0, action 1: brackets must hold");
  EXPECT_REFUSED(
      parse_actions("0F0 0B0 0F1 0B1 | 1F0 1F1 1B0 1B1"),
      "deadlocks: rank 0, action 2 (0B0) waits for the backward of micro-batch 0 on chunk 1; rank 1, action 2 "
      "(1F1) waits for the forward of micro-batch 1 on chunk 0");
}

}  // namespace
}  // namespace tutti
