#include <gmock/gmock.h>

#include <numeric>

#include "predict/placement.hpp"
#include "predict/predict.hpp"
#include "predict/simulator.hpp"
#include "support/errors.hpp"
#include "support/flattened.hpp"
#include "support/random_jobs.hpp"
#include "workload/builder.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

constexpr Count gigabyte_elems = 250'000'000;  // Of fp32.

double simulated_s(const Workload& workload, const Cluster& cluster) {
  const CostModel costs = costs_for(workload, cluster);
  return predict_step_time_s(workload, costs) - costs.step_overhead_s();
}

// Four ranks with one program, and two communicators over all of them.
struct Quartet {
  Quartet() {
    workload.ranks = 4;
    workload.add_role("a", {{1, 4}});
    workload.add_role("b", {{1, 4}});
  }
  double step_s() {
    workload.programs = {{.step = block.finish()}};
    return simulated_s(workload, cluster);
  }

  Cluster cluster = cluster_from("cluster=h100 gpus_per_node=1 nvlink_domain=1 network_gbps=8 rings_only=1");
  Workload workload;
  BlockBuilder block{workload};
};

// The real Megatron schedule, with each pass replaced by a fixed time and nothing else left but tiny messages.
Workload with_fixed_passes(const std::string& job, double forward_s, double backward_s) {
  Workload workload = workload_of(job_from("hidden=8 ffn=8 heads=1 vocab=128 seq_len=2 " + job));
  for (Block& block : workload.blocks) {
    if (block.name == "forward") block.ops = {{MeasuredTime{forward_s}}};
    if (block.name == "backward") block.ops = {{MeasuredTime{backward_s}}};
  }
  return workload;
}

TEST(Simulator, OneForwardOneBackwardHasItsBubble) {
  const Cluster cluster = cluster_from("cluster=h100");
  for (const auto& [stages, microbatches] : {std::pair{2, 1}, {4, 2}, {4, 16}, {8, 8}, {5, 23}}) {
    const Workload workload = with_fixed_passes(
        "layers=40 pp=" + std::to_string(stages) + " micro_batches=" + std::to_string(microbatches), 100, 200);
    EXPECT_NEAR(simulated_s(workload, cluster), (microbatches + stages - 1) * 300.0, 1);
    for (const StagePrediction& stage : predict(workload, cluster).stages)
      EXPECT_NEAR(stage.time.bubble_s, (stages - 1) * 300.0, 1);
  }
}

TEST(Simulator, InterleavingDividesTheBubble) {
  const Workload workload = with_fixed_passes("layers=24 pp=4 vpp=3 micro_batches=8", 100, 200);
  EXPECT_NEAR(simulated_s(workload, cluster_from("cluster=h100")), (8 * 3 + 4 - 1) * 300.0, 1);
}

TEST(Simulator, ARingTakesItsBytesOverTheLinkRate) {
  Quartet ranks;
  ranks.block.all_reduce("sum", 0, DType::fp32, 100 * gigabyte_elems);
  const double all_reduce_s = ranks.step_s();
  ranks.block.all_gather("gather", 0, DType::fp32, 25 * gigabyte_elems);
  const double all_gather_s = ranks.step_s();
  // At 1 GB/s a ring of four moves 2 x 3/4 of the buffer, and no protocol beats the line rate.
  EXPECT_GE(all_reduce_s, 150);
  EXPECT_LE(all_reduce_s, 150 / 0.7);
  EXPECT_NEAR(all_reduce_s / all_gather_s, 2, 0.01);
  ranks.block.all_reduce("sum", 0, DType::fp32, 100 * gigabyte_elems);
  ranks.step_s();
  EXPECT_NEAR(predict(ranks.workload, ranks.cluster).stages[0].bytes_sent[network], 150e9, 1);
}

TEST(Simulator, PostedCallsHideBehindComputeAndShareTheirLink) {
  Quartet ranks;
  const auto post = [&](GroupId group, Slot slot) {
    ranks.block.all_reduce("sum", group, DType::fp32, 10 * gigabyte_elems, slot);
  };
  post(0, no_slot);
  const double alone_s = ranks.step_s();

  post(0, 1);
  ranks.block.compute("work", MeasuredTime{2 * alone_s});
  ranks.block.wait(1);
  EXPECT_NEAR(ranks.step_s(), 2 * alone_s, 0.01);

  post(0, no_slot);
  ranks.block.compute("work", MeasuredTime{2 * alone_s});
  EXPECT_NEAR(ranks.step_s(), 3 * alone_s, 0.01);

  for (const GroupId second : {0U, 1U}) {  // Queued on one stream, or side by side on one link.
    post(0, 1);
    post(second, 2);
    EXPECT_NEAR(ranks.step_s(), 2 * alone_s, 0.02 * alone_s);
  }
}

TEST(Simulator, ACoreThatIssuesACallRunsNoKernelMeanwhile) {
  for (const Slot slot : {no_slot, Slot{1}}) {
    for (const bool host_is_device : {false, true}) {
      Quartet ranks;
      ranks.cluster.host_is_device = host_is_device;
      ranks.cluster.constants.device.host_slowdown = 1;
      constant_named("bare.call_us").in(ranks.cluster.constants) = 100'000;
      ranks.block.compute("before", MeasuredTime{1});
      ranks.block.all_reduce("sum", 0, DType::fp32, 1, slot);
      ranks.block.compute("after", MeasuredTime{1});
      EXPECT_NEAR(ranks.step_s(), host_is_device ? 2.1 : 2, 0.001);
    }
  }
}

TEST(Simulator, TinyKernelsWaitForTheHost) {
  Quartet ranks;
  const ElementwiseKernel tiny{.bytes = 4};
  const Cost cost = costs_for(ranks.workload, ranks.cluster).kernel(tiny);
  ranks.block.compute("tiny", tiny);
  const BlockId once = ranks.block.finish();
  ranks.block.run(once, 1000);
  EXPECT_NEAR(ranks.step_s(), 999 * std::max(cost.host_s, cost.device_s) + cost.host_s + cost.device_s, 1e-9);
}

TEST(Simulator, BlockByBlockAgreesWithTheFlatList) {
  const Cluster cluster = cluster_from("cluster=h100 gpus_per_node=4 nvlink_domain=4 network_gbps=200");
  // Ranks that share a program must also be placed alike.
  const auto is_placed_alike = [](const Job& job) { return 16 % job.layout.gpus() == 0; };
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = 12, .seed = 4, .wanted = is_placed_alike}, [&](const Job& job) {
      const Workload workload = workload_of(job);
      const Prediction folded = predict(workload, cluster);
      const Prediction flat = predict(flattened(workload), cluster);
      const double sent = flat.stages[0].bytes_sent[network];
      RC_ASSERT(std::abs((folded.step_time_s / flat.step_time_s) - 1) <= 0.02);
      RC_ASSERT(folded.peak_memory_gib == flat.peak_memory_gib);
      RC_ASSERT(std::abs(folded.stages[0].bytes_sent[network] - sent) <= 1e-6 * sent);
    });
  }
}

// True if periods were skipped.
bool skipping_agrees_with_walking(const Workload& workload, const Cluster& cluster) {
  const CostModel costs = costs_for(workload, cluster);
  Simulator skipping(workload, costs, {.split_by_group = true});
  const std::vector<RankState> skipped = skipping.run_step();
  const std::vector<RankState> walked =
      Simulator(workload, costs, {.split_by_group = true, .skip_periods = false}).run_step();
  for (std::size_t program = 0; program < walked.size(); ++program) {
    const RankState& a = skipped[program];
    const RankState& b = walked[program];
    const double rounding_s = 1e-10 * b.clocks.device_s;
    EXPECT_NEAR(a.clocks.device_s, b.clocks.device_s, rounding_s);
    EXPECT_NEAR(a.clocks.host_s, b.clocks.host_s, rounding_s);
    EXPECT_NEAR(a.time.compute_s, b.time.compute_s, rounding_s);
    EXPECT_NEAR(a.time.host_s, b.time.host_s, rounding_s);
    // Of two calls that end together, rounding decides which is waited for.
    const auto waiting_s = [](const TimeSplit& time) {
      return std::accumulate(time.exposed_s.begin(), time.exposed_s.end(), time.bubble_s);
    };
    EXPECT_NEAR(waiting_s(a.time), waiting_s(b.time), rounding_s);
    EXPECT_NEAR(a.work.bytes[network], b.work.bytes[network], 1e-10 * b.work.bytes[network]);
  }
  return skipping.steady_states() > 0;
}

TEST(Simulator, SkippingTheSteadyStateChangesNothing) {
  const Cluster cluster = cluster_from("cluster=h100 gpus_per_node=4 nvlink_domain=4 network_gbps=200");
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = framework->abilities.pp ? 150 : 20, .seed = 7}, [&](Job job) {
      job.global_batch *= 24;
      if (!check_job(job)) skipping_agrees_with_walking(workload_of(job), cluster);
    });
  }
}

TEST(Simulator, FindsTheSteadyStateOfEachKindOfPipeline) {
  for (const std::string job : {"pp=8", "pp=8 stage_layers=9,3,3,4,4,3,3,3", "pp=4 vpp=4 overlap=1 zero_stage=1",
                                "pp=4 vpp=2 set=overlap_p2p_comm=0", "pp=4 framework=nanotron"}) {
    const Workload workload = workload_of(job_from("model=llama-3-8b seq_len=2048 dp=2 tp=2 micro_batches=128 " + job));
    EXPECT_TRUE(skipping_agrees_with_walking(workload, cluster_from("cluster=h100"))) << job;
  }
}

// The two clocks repeat alike for a while, and the device then catches up with the slower host.
TEST(Simulator, SkipsNothingWhileTheHostLosesItsLead) {
  Quartet ranks;
  constant_named("bare.call_us").in(ranks.cluster.constants) = 2000;
  ranks.block.compute("lead", MeasuredTime{0.1});
  ranks.block.repeat(10'000, [](BlockBuilder& block) {
    block.compute("work", MeasuredTime{0.001});
    block.wait(1);
    block.all_reduce("sum", 0, DType::fp32, 1, 1);
  });
  ranks.step_s();
  EXPECT_TRUE(skipping_agrees_with_walking(ranks.workload, ranks.cluster));
}

TEST(Simulator, TheTimeSplitAddsUpToTheStep) {
  const Cluster cluster = cluster_from("cluster=a100");
  const auto suits_ampere = [](const Job& job) { return job.precision != Precision::fp8; };
  for (const Framework* framework : all_frameworks()) {
    for_random_jobs(*framework, {.cases = 30, .seed = 5, .wanted = suits_ampere}, [&](const Job& job) {
      const Prediction prediction = predict(workload_of(job), cluster);
      for (const StagePrediction& stage : prediction.stages) {
        const TimeSplit& time = stage.time;
        const double sum_s = std::accumulate(time.exposed_s.begin(), time.exposed_s.end(),
                                             time.compute_s + time.optimizer_s + time.host_s + time.bubble_s);
        RC_ASSERT(std::abs((sum_s / prediction.step_time_s) - 1) <= 1e-9);
      }
    });
  }
}

TEST(Simulator, RefusesAtOnceWhatIsTooLongToWalk) {
  Workload workload;
  workload.ranks = 2;
  workload.add_role("dp", {{1, 2}});
  // The call stays in flight, so no block folds.
  workload.blocks.push_back({.ops = {{Wait{.slot = 1}}, {Comm{.slot = 1}}}});
  for (BlockId last = 0; last < 3; ++last) workload.blocks.push_back({.ops = {{Repeat{last, 10'000}}}});
  workload.programs.push_back({.step = 3});
  EXPECT_REFUSED(predict(workload, cluster_from("cluster=h100")), "too many to simulate");
  EXPECT_REFUSED(predict_timeline(workload, cluster_from("cluster=h100"), Detail::blocks), "too many to draw");
}

TEST(Simulator, TheTimelineShowsEveryPassWithinTheStep) {
  const Cluster cluster = cluster_from("cluster=h100");
  const Workload workload =
      workload_of(job_from("model=llama-3-8b seq_len=4096 tp=2 pp=4 vpp=2 dp=2 micro_batches=8 overlap=1"));
  const double step_s = simulated_s(workload, cluster);
  for (const Detail detail : {Detail::blocks, Detail::operations}) {
    double end_s = 0;
    Count passes = 0;
    for (const TimelineEvent& event : predict_timeline(workload, cluster, detail)) {
      ASSERT_LE(event.start_s, event.end_s);
      end_s = std::max(end_s, event.end_s);
      passes += event.label == "forward" || event.label == "backward" ? 1 : 0;
    }
    EXPECT_NEAR(end_s / step_s, 1, 0.01);
    EXPECT_EQ(passes, detail == Detail::blocks ? 4 * 2 * 8 * 2 : 0);
  }
}

TEST(Placer, TakesTheWorstInstanceOfARole) {
  Workload workload;
  workload.ranks = 24;
  workload.programs.resize(1);
  const Cluster cluster = cluster_from("cluster=h100");
  const Placer placer(workload, cluster);
  const auto placed = [&](Axis axis) { return placer.of_group(workload.groups[workload.add_role("group", {axis})]); };
  EXPECT_EQ(placed({1, 4}).nodes, 1);
  EXPECT_EQ(placed({1, 3}).nodes, 2);  // Ranks 6, 7 and 8.
  EXPECT_EQ(placed({1, 3}).least_per_node, 1);
  EXPECT_EQ(placed({2, 12}).nodes, 3);
  EXPECT_EQ(placed({2, 12}).least_per_node, 4);
}

TEST(Placer, CutsAJobIntoEqualSegmentsOfARack) {
  Workload workload;
  const auto segment = [&](Count gpus, const std::string& cluster = "cluster=gb200") {
    workload.ranks = gpus;
    return segment_nodes(workload, cluster_from(cluster));
  };
  EXPECT_EQ(segment(256), 16);
  EXPECT_EQ(segment(1152), 18);
  EXPECT_EQ(segment(1152, "cluster=gb200 segment=9"), 9);
  EXPECT_EQ(segment(1152, "cluster=h100"), std::nullopt);
  workload.add_role("ep", {{1, 32}});
  EXPECT_EQ(segment(1152), 16);
  EXPECT_EQ(segment(288), 8);  // Whole racks would cut the experts' groups.
  EXPECT_EQ(segment(64), 16);
}

TEST(Placer, FillsWholeRacksWhereEqualSegmentsWouldBeSmaller) {
  Workload workload;
  workload.ranks = 88;
  const GroupId all = workload.add_role("all", {{1, 88}});
  workload.add_role("tp", {{1, 8}});
  const Cluster cluster = cluster_from("cluster=gb200");
  EXPECT_EQ(segment_nodes(workload, cluster), 18);
  EXPECT_EQ(Placer(workload, cluster).of_group(workload.groups[all]).least_per_domain, 16);
  Cluster old = cluster;
  old.version_1_collectives = true;
  EXPECT_EQ(segment_nodes(workload, old), 11);
}

double experts_step_s(Count gpus, const std::string& cluster) {
  const std::string job = "model=qwen3-235b-a22b layers=8 seq_len=4096 ep=32 micro_batches=32 gpus=";
  return predict(workload_of(job_from(job + std::to_string(gpus))), cluster_from(cluster)).step_time_s;
}

TEST(Predict, HasNoCliffWhereAJobIsWholeRacks) {
  const double step_s = experts_step_s(288, "cluster=gb200");
  EXPECT_NEAR(step_s / experts_step_s(256, "cluster=gb200"), 1, 0.05);
  EXPECT_GT(experts_step_s(288, "cluster=gb200 segment=18") / step_s, 1.3);
  EXPECT_REFUSED(experts_step_s(288, "cluster=gb200 segment=16"), "72 nodes, which are not whole segments of 16");
}

TEST(Predict, ExpertsOnNeighbouringNodesStayUnderTheirLeaf) {
  const double flat_s = experts_step_s(1024, "cluster=h100");
  const std::string tapered = "cluster=h100 oversubscription=3 nodes_per_switch=32";
  EXPECT_NEAR(experts_step_s(1024, tapered) / flat_s, 1, 0.01);
  EXPECT_GT(experts_step_s(1024, tapered + " placement=scattered") / flat_s, 1.3);
  EXPECT_GT(experts_step_s(1024, tapered + " pxn=false") / flat_s, 1.3);
}

TEST(Placer, SeesSwitchesAndSockets) {
  Workload workload;
  workload.ranks = 128;
  workload.programs.resize(1);
  const Cluster cluster = cluster_from("cluster=l40s oversubscription=2 nodes_per_switch=4");
  const auto placed = [&](Axis axis) {
    return Placer(workload, cluster).of_group(workload.groups[workload.add_role("group", {axis})]);
  };
  EXPECT_EQ(placed({1, 16}).switches[0], 1);
  EXPECT_EQ(placed({16, 8}).switches[0], 4);
  EXPECT_EQ(placed({16, 8}).span_nodes, 15);
  EXPECT_EQ(placed({1, 4}).socket_sharers, 0);
  EXPECT_EQ(placed({1, 8}).socket_sharers, 1);
  EXPECT_EQ(placed({4, 2}).socket_sharers, 4);
}

TEST(Predict, RefusesMoreGpusThanTheClusterHas) {
  const Workload workload = workload_of(job_from("model=llama-3-8b seq_len=128 gpus=32"));
  EXPECT_REFUSED(predict(workload, cluster_from("cluster=h100 max_gpus=16")), "16");
}

}  // namespace
}  // namespace tutti
