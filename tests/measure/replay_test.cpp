#include "measure/replay/replay.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "measure/faults.hpp"
#include "measure/replay/host_work.hpp"
#include "measure/replay/resize.hpp"
#include "predict/predict.hpp"
#include "support/errors.hpp"
#include "support/flattened.hpp"
#include "workload/builder.hpp"
#include "workload/check.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// Every kind of call, on a grid of tp x dp.
Workload mixed_workload(Count tp, Count dp) {
  Workload workload;
  workload.ranks = tp * dp;
  const GroupId inner = workload.add_role("tp", {{1, tp}});
  const GroupId outer = workload.add_role("dp", {{tp, dp}});
  Splits splits{.rows = {tp, dp}};
  for (Count row = 0; row < dp; ++row) {
    splits.send.emplace_back(dp, row);
    std::vector<Count>& received = splits.recv.emplace_back();
    for (Count from = 0; from < dp; ++from) received.push_back(from);
  }
  workload.splits.push_back(splits);

  BlockBuilder block(workload);
  block.all_gather("gather", inner, DType::bf16, 1001);
  block.compute("layer", MeasuredTime{1e-5});
  block.reduce_scatter("scatter", inner, DType::bf16, 1001);
  block.all_reduce("gradients", outer, DType::fp32, 300, 0);
  const BlockId layer = block.finish();
  block.broadcast("weights", outer, DType::boolean, 9);
  const BlockId setup = block.finish();
  block.run(layer, 3);
  block.comm(
      "norm",
      {.op = Collective::reduce, .dtype = DType::fp16, .group = inner, .peer = tp - 1, .in_elems = 5, .out_elems = 5});
  block.comm("tokens", {.op = Collective::all_to_all,
                        .dtype = DType::fp8,
                        .group = outer,
                        .splits = 0,
                        .in_elems = dp * (dp - 1),
                        .out_elems = dp * (dp - 1) / 2});
  block.begin_batch();
  block.send("ring", outer, 1, DType::int64, 17, 1);
  block.recv("ring", outer, -1, DType::int64, 17, 1);
  block.end_batch();
  block.comm("eager", {.op = Collective::send, .buffered = true, .group = inner, .peer = 1, .in_elems = 3});
  block.recv("eager", inner, -1, DType::uint8, 3);
  block.wait(0);
  block.barrier("log:timers", outer);
  workload.programs = {{setup, block.finish()}};
  return workload;
}

ReplayResult replayed(const ThreadWorld& world, const Workload& workload, const ReplayOptions& options) {
  require_replayable(workload, options);
  ReplayResult result;
  run_on_threads(world, [&](Transport& transport) {
    ReplayResult own = replay(transport, workload, options);
    if (transport.rank() == 0) result = std::move(own);
  });
  return result;
}

TEST(Replay, MakesEveryCallAndFindsAllDataRight) {
  for (const bool check : {false, true}) {
    const ReplayResult result = replayed({.ranks = 6}, mixed_workload(2, 3), {.steps = 2, .check = check});
    EXPECT_EQ(result.calls, 16);
    EXPECT_EQ(result.wrong, check ? std::optional<Count>(0) : std::nullopt);
    EXPECT_EQ(result.steps_s.size(), 2U);
    const auto gathers = std::ranges::find(result.rows, Collective::all_gather, &ReplayRow::op);
    ASSERT_NE(gathers, result.rows.end());
    EXPECT_EQ(std::tuple(gathers->group, gathers->bytes, gathers->calls), std::tuple("tp", 4004, 3));
  }
}

TEST(Replay, OneCorruptBufferFailsTheCheck) {
  using enum Collective;
  for (const Collective op : {all_gather, reduce_scatter, all_reduce, broadcast, reduce, all_to_all, recv}) {
    const ThreadWorld world = corrupting_world(4, op, op == broadcast ? 0 : 2);
    const ReplayResult result = replayed(world, mixed_workload(2, 2), {.steps = 2, .check = true});
    EXPECT_EQ(result.wrong, 1) << name_of(op);
    EXPECT_THAT(result.first_wrong, HasSubstr("rank 1 on localhost"));
    EXPECT_THAT(result.first_wrong, HasSubstr(std::string(name_of(op))));
  }
}

TEST(Replay, MisroutedSharesFailTheCheck) {
  const ThreadWorld world{.ranks = 4, .after = [](int rank, const Call& call) {
                            if (rank != 3 || call.op != Collective::all_gather) return;
                            auto* first = static_cast<std::uint16_t*>(call.out);
                            std::swap_ranges(first, first + call.elems, first + call.elems);
                          }};
  EXPECT_GT(replayed(world, mixed_workload(2, 2), {.steps = 1, .check = true}).wrong, 2000);
}

Workload posting_workload(Count calls, bool waits_each) {
  Workload workload;
  workload.ranks = 2;
  const GroupId all = workload.add_role("dp", {{1, 2}});
  BlockBuilder block(workload);
  block.all_reduce("bucket", all, DType::fp32, 1024, 0);
  block.compute("backward", MeasuredTime{0.002});
  if (waits_each) block.wait(0);
  const BlockId bucket = block.finish();
  block.run(bucket, calls);
  workload.programs = {{no_block, block.finish()}};
  return workload;
}

TEST(Replay, MemoryFollowsWhatIsInFlight) {
  const auto bytes = [](bool waits_each, bool check) {
    return replayed({}, posting_workload(20, waits_each), {.steps = 1, .check = check}).buffer_bytes;
  };
  EXPECT_EQ(bytes(false, false), 2 * 4096);
  EXPECT_EQ(bytes(true, true), 2 * 4096);
  EXPECT_EQ(bytes(false, true), 20 * 2 * 4096);
}

TEST(Replay, ComputeGoesOnBesideAPostedCall) {
  const ThreadWorld world{.before = [](int, Call& call) {
    if (call.op == Collective::all_reduce) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }};
  const ReplayResult result = replayed(world, posting_workload(1, true),
                                       {.steps = 1, .warmups = 0, .compute = ComputeMode::wait, .timeline = true});
  ASSERT_EQ(result.timeline.size(), 2U);
  const auto on = [&](const std::string& stream) {
    return *std::ranges::find(result.timeline, stream, &ReplayEvent::stream);
  };
  EXPECT_GE(on("compute").end_s - on("compute").start_s, 0.002);
  EXPECT_LT(on("compute").start_s, on("dp").end_s);
  EXPECT_GE(result.steps_s.front(), 0.2);
}

TEST(Replay, PostsOnlyWhatHasSomethingBesideIt) {
  EXPECT_FALSE(posts_calls(posting_workload(2, true), {.compute = ComputeMode::skip}));
  EXPECT_TRUE(posts_calls(posting_workload(2, true), {.compute = ComputeMode::wait}));
  EXPECT_TRUE(posts_calls(posting_workload(2, false), {.compute = ComputeMode::skip}));

  Workload ring = posting_workload(1, true);
  BlockBuilder block(ring);
  block.all_reduce("early", 0, DType::fp32, 1, 1);
  block.begin_batch();
  block.send("ring", 0, 1, DType::fp32, 1, 1);
  block.recv("ring", 0, 1, DType::fp32, 1, 1);
  block.end_batch();
  block.wait(1);
  const BlockId id = block.finish();
  const std::vector<Op> ops = without_idle_posts(ring).blocks[id].ops;
  const auto slot_of = [&](std::size_t i) { return std::get<Comm>(ops[i].action).slot; };
  EXPECT_EQ(std::tuple(slot_of(0), slot_of(1), slot_of(2)), std::tuple(1, no_slot, no_slot));
}

TEST(Replay, SendsAllReducesWhereTheClustersLibraryWould) {
  Cluster cluster = *find_cluster_preset("cpu");
  for (const bool as_all_reduce : {false, true}) {
    cluster.reduce_scatter_as_all_reduce = as_all_reduce;
    ReplayOptions options{.steps = 1, .check = true};
    options.cluster = &cluster;
    const ReplayResult result = replayed({.ranks = 4}, mixed_workload(2, 2), options);
    EXPECT_EQ(result.wrong, 0);
    const Collective sent = as_all_reduce ? Collective::all_reduce : Collective::reduce_scatter;
    const auto is_scatter = [&](const ReplayRow& row) { return row.op == sent && row.bytes == 4004; };
    EXPECT_EQ(std::ranges::count_if(result.rows, is_scatter), 1);
  }
}

TEST(Replay, MakesTheLibrarysCopiesAndPredictsThemOnce) {
  Workload workload = mixed_workload(2, 2);
  workload.framework = "fsdp2";
  std::vector<std::string> changes;
  const std::vector<Op> layer = with_staging_copies(workload, changes).blocks[0].ops;
  const auto copied = [&](std::size_t i) {
    return std::get<ElementwiseKernel>(std::get<Kernel>(layer[i].action)).bytes;
  };
  ASSERT_EQ(layer.size(), 6);
  EXPECT_EQ(std::pair(copied(0), copied(3)), (std::pair<Count, Count>(2 * 4004, 3 * 4004)));

  Cluster cluster = *find_cluster_preset("cpu");
  cluster.constants.kernels.overlap_slowdown = 0;
  ReplayOptions options{.steps = 1, .compute = ComputeMode::run};
  options.cluster = &cluster;
  const ReplayResult result = replayed({.ranks = 4}, workload, options);
  EXPECT_THAT(result.changes, Contains(HasSubstr("staged_collectives")));
  EXPECT_NEAR(result.predicted_step_s.value_or(0), predict(workload, cluster).step_time_s, 1e-9);
}

TEST(Replay, RunningComputeSpendsTheFrameworksHostTime) {
  Cluster cluster = *find_cluster_preset("cpu");
  const auto set = [&](std::string_view key, double value) { constant_named(key).in(cluster.constants) = value; };
  set("ddp.launch_us", 1005);
  set("ddp.operation_us", 1005);
  set("ddp.call_us", 20'005);
  set("ddp.step_ms", 20);
  const HostWork work(cluster, "ddp");
  EXPECT_NEAR(work.kernel_s(ElementwiseKernel{1000, 20}), 0.02, 1e-9);
  EXPECT_NEAR(work.call_s(), 0.02, 1e-9);
  EXPECT_EQ(work.kernel_s(MeasuredTime{1}), 0);
  EXPECT_EQ(HostWork(cluster, "").kernel_s(ElementwiseKernel{1000, 20}), 0);

  Workload workload = posting_workload(1, true);
  workload.framework = "ddp";
  workload.blocks[0].ops[1].action = ElementwiseKernel{1000, 20};
  ReplayOptions options{.steps = 1, .warmups = 0, .compute = ComputeMode::run};
  EXPECT_THAT(replayed({}, workload, options).changes, Contains(HasSubstr("host time is left out")));
  options.cluster = &cluster;
  EXPECT_GE(replayed({}, workload, options).steps_s.front(), 0.06);
}

TEST(Replay, RefusesWhatItCannotDo) {
  EXPECT_REFUSED(replayed({}, mixed_workload(2, 2), {}), "add --shrink");
  EXPECT_REFUSED(replayed({.ranks = 3}, posting_workload(1, true), {}), "has 2 ranks, but 3 were started");

  Workload huge = posting_workload(1, true);
  auto& call = std::get<Comm>(huge.blocks[0].ops[0].action);
  call.in_elems = call.out_elems = Count{1} << 44;
  EXPECT_REFUSED(replayed({}, huge, {}), "the messages in flight");

  call = {.op = Collective::recv, .peer = 1, .out_elems = 1};
  EXPECT_REFUSED(require_replayable(huge, {}), "cannot be replayed");

  Workload shaped = posting_workload(1, true);
  shaped.blocks[0].ops[1].action = Matmul{8, 8, 8};
  EXPECT_REFUSED(require_replayable(shaped, {.compute = ComputeMode::wait}), "add --cluster");
}

TEST(Resize, KeepsEveryKindOfGroupThatFits) {
  const Workload workload = mixed_workload(8, 16);
  EXPECT_THAT(representative_ranks(workload, 2), ElementsAre(0, 1));
  EXPECT_THAT(representative_ranks(workload, 4), ElementsAre(0, 1, 8, 9));
  EXPECT_THAT(representative_ranks(mixed_workload(2, 2), 3), ElementsAre(0, 1, 2));

  const ReplayResult result = replayed({.ranks = 4}, workload, {.steps = 1, .check = true, .shrink = true});
  EXPECT_EQ(result.wrong, 0);
  EXPECT_EQ(std::ranges::find(result.rows, Collective::all_gather, &ReplayRow::op)->bytes, 8 * 1001 * 2);
  EXPECT_THAT(result.changes, Contains(HasSubstr("group tp has 2 members instead of 8")));
  EXPECT_THAT(replayed({}, workload, {.steps = 1, .shrink = true}).changes,
              Contains(HasSubstr("group dp is left without peers")));
}

TEST(Resize, LeavesNoFault) {
  for (const Workload& workload : {mixed_workload(3, 4), flattened(mixed_workload(2, 5))}) {
    for (Count ranks = 1; ranks < workload.ranks; ++ranks) {
      std::vector<std::string> changes;
      const Workload part = shrunk(workload, ranks, changes);
      EXPECT_EQ(find_fault(part), std::nullopt) << ranks;
      EXPECT_EQ(find_fault(scaled(part, 0.3, changes)), std::nullopt) << ranks;
    }
  }
}

TEST(Resize, ScalesEachShareUpToWholeElements) {
  const ReplayResult result = replayed({.ranks = 4}, mixed_workload(2, 2), {.steps = 1, .check = true, .scale = 0.1});
  EXPECT_EQ(result.wrong, 0);
  EXPECT_EQ(std::ranges::find(result.rows, Collective::all_gather, &ReplayRow::op)->bytes, 2 * 101 * 2);
  EXPECT_THAT(result.changes, Contains(HasSubstr("0.1 of their size")));
}

}  // namespace
}  // namespace tutti
