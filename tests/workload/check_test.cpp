#include "workload/check.hpp"

#include <gmock/gmock.h>

#include <functional>

#include "support/flattened.hpp"
#include "support/random_jobs.hpp"
#include "workload/builder.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

constexpr GroupId pair_group = 0;
constexpr GroupId other_group = 1;
constexpr DType f32 = DType::fp32;

// The fault of two ranks whose steps `write` gives, or "none".
std::string fault_of_pair(const std::function<void(BlockBuilder&, int rank, Workload&)>& write) {
  Workload workload;
  workload.ranks = 2;
  workload.add_explicit_group("pair", {0, 1});
  workload.add_explicit_group("other", {0, 1});
  for (int rank = 0; rank < 2; ++rank) {
    BlockBuilder block(workload);
    write(block, rank, workload);
    workload.programs.push_back({.step = block.finish()});
  }
  return find_fault(workload).value_or("none");
}

TEST(Check, NamesMembersThatDisagree) {
  EXPECT_THAT(
      fault_of_pair([](BlockBuilder& b, int rank, Workload&) { b.all_reduce("sum", pair_group, f32, 8 + rank); }),
      AllOf(HasSubstr("mismatch"), HasSubstr("rank 0's all_reduce of 8"), HasSubstr("rank 1's all_reduce of 9")));
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int rank, Workload&) {
                b.all_reduce("sum", pair_group, rank == 0 ? f32 : DType::int32, 8);
              }),
              HasSubstr("mismatch"));
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int rank, Workload&) {
                b.comm("copy", {.op = Collective::broadcast, .peer = rank});
              }),
              HasSubstr("mismatch"));
}

TEST(Check, FindsACallThatOneRankNeverMakes) {
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int rank, Workload&) {
                if (rank == 1) b.barrier("meet", pair_group);
              }),
              HasSubstr("deadlock in step: rank 1's barrier"));
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int rank, Workload&) {
                if (rank == 0) b.comm("note", {.op = Collective::send, .buffered = true, .peer = 1, .in_elems = 1});
              }),
              HasSubstr("never received"));
}

TEST(Check, SendingFirstOnBothSidesDeadlocksUnlessBufferedOrBatched) {
  const auto exchange = [](bool buffered, bool batched) {
    return fault_of_pair([=](BlockBuilder& b, int, Workload&) {
      b.begin_batch();
      b.comm("out", {.op = Collective::send, .dtype = f32, .buffered = buffered, .peer = 1, .in_elems = 4});
      b.recv("in", pair_group, 1, f32, 4);
      if (batched) b.end_batch();
    });
  };
  EXPECT_THAT(exchange(false, false), HasSubstr("deadlock"));
  EXPECT_EQ(exchange(true, false), "none");
  EXPECT_EQ(exchange(false, true), "none");
}

TEST(Check, GroupsInOppositeOrderDeadlockOnlyIfTheyBlock) {
  const auto crossed = [](Slot slot) {
    return fault_of_pair([=](BlockBuilder& b, int rank, Workload&) {
      b.all_reduce("first", rank == 0 ? pair_group : other_group, f32, 4, slot);
      b.all_reduce("second", rank == 0 ? other_group : pair_group, f32, 4, slot);
      b.wait(slot);
    });
  };
  EXPECT_THAT(crossed(no_slot), HasSubstr("deadlock"));
  EXPECT_EQ(crossed(3), "none");
}

TEST(Check, UnevenSplitsMustMirrorEachOther) {
  const auto with_expected = [](Count expected) {
    return fault_of_pair([=](BlockBuilder& b, int, Workload& workload) {
      workload.splits = {{.rows = {1, 2}, .send = {{1, 5}, {2, 3}}, .recv = {{1, 2}, {expected, 3}}}};
      b.comm("route", {.op = Collective::all_to_all, .splits = 0, .in_elems = 6, .out_elems = 8});
    });
  };
  EXPECT_EQ(with_expected(5), "none");
  EXPECT_THAT(with_expected(4), HasSubstr("rank 0 sends 5 elements to rank 1, which expects 4"));
}

TEST(Check, FindsMalformedCallsAndLeaks) {
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int, Workload&) {
                b.comm("bad", {.op = Collective::all_gather, .in_elems = 4, .out_elems = 4});
              }),
              HasSubstr("do not suit all_gather"));
  EXPECT_THAT(fault_of_pair([](BlockBuilder& b, int, Workload&) { b.allocate(MemoryKind::buffers, 64); }),
              HasSubstr("buffers by 64 bytes"));
}

TEST(Check, EveryGeneratedWorkloadPasses) {
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = framework->abilities.pp ? 300 : 60},
                    [](const Job& job) { RC_ASSERT(find_fault(workload_of(job)).value_or("none") == "none"); });
    // With a program for every rank, nothing rests on one rank standing for others.
    const auto is_small = [](const Job& job) { return job.layout.gpus() <= 24; };
    for_random_jobs(
        *framework, {.cases = framework->abilities.pp ? 20 : 6, .seed = 2, .wanted = is_small},
        [](const Job& job) { RC_ASSERT(find_fault(flattened(workload_of(job))).value_or("none") == "none"); });
  }
}

// Two ranks with one program. Its first block has `ops`, and each further one runs the last as `runs` says.
Workload nested(std::vector<Op> ops, const std::vector<std::vector<Count>>& runs) {
  Workload workload;
  workload.ranks = 2;
  workload.add_role("dp", {{1, 2}});
  workload.blocks.push_back({.ops = std::move(ops)});
  for (const std::vector<Count>& repeats : runs) {
    const auto last = static_cast<BlockId>(workload.blocks.size() - 1);
    workload.blocks.emplace_back();
    for (const Count times : repeats) workload.blocks.back().ops.push_back({Repeat{last, times}});
  }
  workload.programs.push_back({.step = static_cast<BlockId>(workload.blocks.size() - 1)});
  return workload;
}

TEST(Check, RefusesAtOnceWhatIsTooLongToFollow) {
  const std::vector<std::vector<Count>> doubling(50, {1, 1});
  EXPECT_THAT(find_fault(nested({{Comm{}}}, doubling)).value_or(""), HasSubstr("limit of 268435456 operations"));
  const Workload computing = nested({{Kernel{MeasuredTime{1}}}}, doubling);
  EXPECT_EQ(find_fault(computing), std::nullopt);
  EXPECT_EQ(too_long_to("list", computing, runs_with_calls(computing)), std::nullopt);
  EXPECT_THAT(too_long_to("run", computing).value_or(""), HasSubstr("too many to run"));
  EXPECT_EQ(find_fault(nested({{Comm{}}}, {{Count{1} << 50}})), std::nullopt);
}

TEST(Check, LimitsTheCallsInOneSlot) {
  const Op post{Comm{.slot = 3}};
  EXPECT_EQ(find_fault(nested({post}, {{128}, {128}})), std::nullopt);
  EXPECT_THAT(find_fault(nested({post}, {{128}, {128, 1}})).value_or(""), HasSubstr("limit of 16384 calls to slot 3"));
  EXPECT_EQ(find_fault(nested({post, {Wait{.slot = 3}}, post}, {{100'000}})), std::nullopt);
}

TEST(Roles, GiveEachRankItsOwnInstance) {
  Workload workload;
  const RankGrid grid = make_rank_grid({.dp = 2, .tp = 2, .pp = 3});
  workload.add_role("model", {grid.pp, grid.tp});
  workload.add_role("ends", {{grid.pp.stride, grid.pp.size, true}});
  EXPECT_THAT(members_of(workload.groups[0], 7), ::testing::ElementsAre(2, 3, 6, 7, 10, 11));
  EXPECT_EQ(position_in(workload.groups[0], 7), 3);
  EXPECT_THAT(members_of(workload.groups[1], 9), ::testing::ElementsAre(1, 9));
  EXPECT_EQ(position_in(workload.groups[1], 5), -1);
}

}  // namespace
}  // namespace tutti
