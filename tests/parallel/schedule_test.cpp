#include "parallel/pipeline/schedule.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>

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

}  // namespace
}  // namespace tutti
