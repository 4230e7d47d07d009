#include "measure/bench/bench.hpp"

#include <gtest/gtest.h>

#include <sstream>
#include <thread>

#include "api/inspect/findings.hpp"
#include "inputs/calibration_inputs.hpp"
#include "measure/faults.hpp"
#include "report/bench_report.hpp"
#include "results/bench_file.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

BenchPlan quick_plan(std::string_view op, std::vector<Count> sizes = {1000}) {
  return {.ops = {find_bench_op(op)}, .sizes_bytes = std::move(sizes), .timing = {.warmups = 1, .iterations = 3}};
}

BenchResult benched(const ThreadWorld& world, const BenchPlan& plan) {
  BenchResult result;
  run_on_threads(world, [&](Transport& transport) {
    Warnings warnings;
    BenchResult own = bench(transport, plan, warnings);
    if (transport.rank() == transport.size() - 1) result = std::move(own);
  });
  return result;
}

TEST(Bench, EveryOperationDeliversItsData) {
  for (const BenchOp& op : bench_ops()) {
    if (op.is_compute()) continue;
    BenchPlan plan = quick_plan(op.name, {0, 1001});
    plan.dtypes = {DType::bf16};
    plan.roots = {};
    plan.in_place = !op.is_pair();
    const BenchResult result = benched({.ranks = 3}, plan);
    ASSERT_FALSE(result.points.empty());
    EXPECT_EQ(result.points.back().wrong, 0) << op.name;
    EXPECT_EQ(total_wrong(result), 0) << op.name;
  }
}

TEST(Bench, NamesTheRootThatWasAskedFor) {
  BenchPlan plan = quick_plan("incast");
  plan.sources = {0, 1};
  plan.roots = {2};
  EXPECT_EQ(benched({.ranks = 3}, plan).points.at(0).root, 2);
}

TEST(Bench, CountsCorruptElements) {
  EXPECT_EQ(total_wrong(benched(corrupting_world(3, Collective::all_to_all), quick_plan("alltoallv"))), 1);
  EXPECT_EQ(total_wrong(benched(corrupting_world(2, Collective::recv), quick_plan("pt2pt"))), 1);
  BenchPlan plan = quick_plan("all_reduce");
  plan.beside = find_bench_op("all_gather");
  EXPECT_EQ(total_wrong(benched(corrupting_world(2, Collective::all_gather), plan)), 1);
}

TEST(Bench, CountsCorruptionThatCoarseStepsWouldHide) {
  BenchPlan plan = quick_plan("all_reduce", {4096});
  plan.bits = {2};
  EXPECT_EQ(total_wrong(benched({.ranks = 8}, plan)), 0);
  for (const Collective op : {Collective::all_to_all, Collective::all_gather})
    EXPECT_GT(total_wrong(benched(corrupting_world(8, op), plan)), 0);
}

TEST(Bench, CountsOnlyTheBytesThatAQuantisedCallCarries) {
  BenchPlan plan = quick_plan("all_reduce", {20});
  plan.bits = {8};
  const BenchPoint point = benched({.ranks = 3}, plan).points.at(0);
  EXPECT_EQ(std::pair(point.bytes, point.elems), (std::pair<Count, Count>(12, 3)));
  EXPECT_DOUBLE_EQ(point.busbw_gbs, 12 / point.time_us / 1000 * 4 / 3);
}

TEST(Bench, SizesAndBandwidthsAreThoseOfNcclTests) {
  const BenchPoint gather = benched({.ranks = 3}, quick_plan("all_gather_perf")).points.at(0);
  EXPECT_EQ(std::pair(gather.bytes, gather.elems), (std::pair<Count, Count>(960, 80)));
  EXPECT_DOUBLE_EQ(gather.algbw_gbs, 960 / gather.time_us / 1000);
  EXPECT_DOUBLE_EQ(gather.busbw_gbs, gather.algbw_gbs * 2 / 3);
  const BenchPoint sum = benched({.ranks = 4}, quick_plan("all_reduce")).points.at(0);
  EXPECT_DOUBLE_EQ(sum.busbw_gbs, sum.algbw_gbs * 1.5);
}

TEST(Bench, MakesJustTheCallsThatWereAskedFor) {
  std::atomic<int> calls = 0;
  const ThreadWorld world{.before = [&](int rank, Call& call) { calls += rank == 0 && call.op == Collective::reduce; }};
  BenchPlan plan = quick_plan("reduce");
  plan.timing = {.warmups = 2, .iterations = 5, .calls_per_iteration = 3};
  EXPECT_EQ(benched(world, plan).points.at(0).iterations_us.samples, 5);
  EXPECT_EQ(calls, 1 + (2 + 5) * 3);
}

TEST(Bench, ReportsConcurrentGroupsApart) {
  const ThreadWorld world{.ranks = 4, .hosts = {"a", "a", "b", "b"}, .before = [](int rank, Call& call) {
                            if (rank != 3 || call.op != Collective::all_reduce) return;
                            std::this_thread::sleep_for(std::chrono::milliseconds(20));
                          }};
  BenchPlan plan = quick_plan("all_reduce");
  plan.split = *parse_split("rail");
  const BenchResult result = benched(world, plan);
  EXPECT_THAT(result.groups, ElementsAre(ElementsAre(0, 2), ElementsAre(1, 3)));
  ASSERT_EQ(result.points.size(), 2U);
  EXPECT_EQ(result.points[1].nodes, 2);
  EXPECT_GE(result.points[1].time_us, 20'000);
}

TEST(Bench, SplitsAsNcclTestsDoes) {
  const std::vector<std::string> hosts(4, "a");
  for (const char* rule : {"MOD 2", "%2", "and 0x1", "OR 0b10"}) {
    EXPECT_THAT(split_ranks(*parse_split(rule), hosts), ElementsAre(ElementsAre(0, 2), ElementsAre(1, 3))) << rule;
  }
  EXPECT_THAT(split_ranks(*parse_split("DIV 3"), hosts), ElementsAre(ElementsAre(0, 1, 2), ElementsAre(3)));
  for (const char* rule : {"MOD 0", "MOD", "DIV 2x", "8", "MOD -1"}) EXPECT_FALSE(parse_split(rule)) << rule;
}

TEST(Bench, FewerBitsSendLessAndErrMore) {
  for (const char* op : {"all_reduce", "all_to_all"}) {
    BenchPlan plan = quick_plan(op, {Count{3} * 4096});
    plan.bits = {16, 8, 4, 2};
    const BenchResult result = benched({.ranks = 3}, plan);
    EXPECT_EQ(total_wrong(result), 0);
    EXPECT_EQ(result.points.at(0).quantised->wire_bytes, 3 * 2048);
    EXPECT_LT(result.points.at(0).quantised->rms_error, 1e-3);
    for (std::size_t i = 1; i < plan.bits.size(); ++i) {
      EXPECT_LT(result.points.at(i).quantised->wire_bytes, result.points[i - 1].quantised->wire_bytes);
      EXPECT_GT(result.points.at(i).quantised->rms_error, 3 * result.points[i - 1].quantised->rms_error);
    }
  }
}

TEST(Bench, RefusesWhatTheRanksCannotDo) {
  EXPECT_REFUSED(benched({}, quick_plan("all_reduce", {8, Count{1} << 44})), "the largest size");
  EXPECT_REFUSED(benched({.ranks = 1}, quick_plan("incast")), "at least 2 ranks");
  BenchPlan plan = quick_plan("broadcast");
  plan.roots = {2};
  EXPECT_REFUSED(benched({}, plan), "the last root is 1");
}

TEST(BenchResultFile, ReadsBackWhatWasWritten) {
  BenchPlan overlapped = quick_plan("all_reduce");
  overlapped.beside = find_bench_op("embedding");
  overlapped.compute.embedding = {10, 4, 2, 2};
  for (const BenchPlan& plan : {overlapped, quick_plan("pairwise")}) {
    Value document = bench_result_to_value(benched({.ranks = 4}, plan));
    EXPECT_EQ(bench_result_to_value(read_bench_result(document, "b.json")), document);
    Value row = document.at("results").as_array().front();
    EXPECT_REFUSED(read_bench_result(document.set("results", Value::Array{row.set("time_us", "fast")}), "b.json"),
                   "b.json: result 1: time_us");
  }
}

TEST(BenchReport, NcclTestsFormHasItsColumns) {
  const BenchPoint fast{.op = "all_reduce",
                        .reduction = "sum",
                        .bytes = 1048576,
                        .elems = 262144,
                        .time_us = 10,
                        .wrong = 2,
                        .in_place = InPlaceFigures{10, 0}};
  BenchPoint slow = fast;
  slow.group = 1;
  slow.time_us = 200;
  slow.algbw_gbs = 5.24;
  slow.busbw_gbs = 7.86;
  slow.in_place = {100, 0};
  std::ostringstream out;
  print_nccl_tests({.setting = {.hosts = {"a", "b"}}, .groups = {{0}, {1}}, .points = {fast, slow}}, out);
  EXPECT_THAT(out.str(),
              HasSubstr("\n     1048576        262144     float     sum      -1    200.0    5.24    7.86      4"
                        "    100.0   10.48   15.72      0\n"
                        "# Out of bounds values : 4 FAILED\n# Avg bus bandwidth    : 11.79\n"));
}

TEST(Statistics, InterpolatesPercentiles) {
  const Spread spread = spread_of({4, 1, 3, 2});
  EXPECT_DOUBLE_EQ(spread.median, 2.5);
  EXPECT_DOUBLE_EQ(spread.p90, 3.7);
  EXPECT_NEAR(spread.deviation, 1.290994, 1e-6);
}

TEST(Bench, ExpectsWhatInspectAndCalibrateExpect) {
  Warnings warnings;
  const Cluster bus = make_cluster({{"device", "cpu"}, {"shared_bus", "true"}}, std::nullopt, warnings);
  const Cluster gpus =
      make_cluster({{"device", "h100"}, {"gpus_per_node", "2"}, {"nvlink_domain", "2"}}, std::nullopt, warnings);
  for (const Cluster* cluster : {&bus, &gpus}) {
    for (const char* op : {"sendrecv", "pt2pt", "pairwise", "all_gather", "all_reduce"}) {
      BenchPlan plan = quick_plan(op, {8, 65536});
      plan.cluster = cluster;
      const BenchResult result = benched({.ranks = 4, .hosts = {"a", "a", "b", "b"}}, plan);
      const BenchmarkCheck check = api::check_benchmarks(runs_of(result), cluster, {}, warnings);
      for (const BenchPoint& point : result.points) {
        const double expected_us = point.expected_us.value_or(0);
        EXPECT_DOUBLE_EQ(check.runs.at(point.group).expected_us.at(point.bytes < 1000 ? 0 : 1), expected_us) << op;
        const std::array calls{TimedCall{point.collective.value_or(Collective::barrier), point.bytes,
                                         result.group_of(point), expected_us / 1e6}};
        EXPECT_NEAR(error_of(observe_collective(place_calls(calls, *cluster, warnings).at(0), *cluster)), 0, 1e-12)
            << op;
      }
    }
  }
}

}  // namespace
}  // namespace tutti
