#include <fmt/core.h>

#include <filesystem>
#include <functional>

#include "explain/explaining.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// One rank's trace, with times in milliseconds.
class TraceText {
 public:
  void event(std::string_view category, std::string_view name, double start, double ms, std::string_view args = {},
             int thread = 1) {
    events_.push_back(
        fmt::format(R"({{"ph": "X", "cat": "{}", "name": "{}", "tid": {}, "ts": {}, "dur": {}, "args": {{{}}}}})",
                    category, name, thread, 1000 * start, 1000 * ms, args));
  }
  void step(int number, double start, double ms) {
    event("user_annotation", fmt::format("ProfilerStep#{}", number), start, ms);
  }
  void kernel(std::string_view name, double launched, double start, double ms) {
    const std::string args = fmt::format(R"("correlation": {})", events_.size());
    event("cuda_runtime", "cudaLaunchKernel", launched, 0.001, args);
    event("kernel", name, start, ms, args);
  }
  void record(std::string_view op, double start, std::string_view group, std::string_view more = {}) {
    event("cpu_op", "record_param_comms", start, 0.002,
          fmt::format(
              R"("Collective name": "{}", "dtype": "Float", "In msg nelems": 25000000, "Out msg nelems": 25000000,)"
              R"("Process Group Name": "{}", "Process Group Ranks": "[{}]"{})",
              op, group, group, more));
  }

  std::string write(const Scratch& scratch, int rank = 0, int world = 1, int per_host = 2) const {
    return scratch.file(
        fmt::format("{}.json", rank),
        fmt::format(
            R"({{"distributedInfo": {{"rank": {}, "world_size": {}}}, "host_name": "node{}", "traceEvents": [{}]}})",
            rank, world, rank / per_host, join(events_, ",\n")));
  }

 private:
  std::vector<std::string> events_;
};

/// Four GPUs, each with a clock of its own. In a step each waits for data and its host, runs a GEMM, and all-reduces
/// 100 MB with its neighbour and then with all. A healthy step is 100 + 1 + 1 ms.
struct GpuTraces {
  using Figure = std::function<double(int step, int rank)>;
  static Figure always(double figure) {
    return [=](int, int) { return figure; };
  }

  Figure load_ms = always(0);
  Figure host_ms = always(0);
  Figure gemm_ms = always(100);
  Figure rows = always(1 << 20);
  Figure pair_ms = always(1);
  double world_ms = 1;
  int per_host = 4;

  Explained explained(const std::string& flags = {}, int files = 4) const {
    std::array<TraceText, 4> traces;
    double now = 0;
    for (int step = 0; step < 6; ++step) {
      const auto begun = [&](int rank) { return load_ms(step, rank) + host_ms(step, rank); };
      const auto computed = [&](int rank) { return begun(rank) + gemm_ms(step, rank); };
      const auto paired = [&](int rank) { return std::max(computed(rank), computed(rank ^ 1)) + pair_ms(step, rank); };
      const double end = std::max(paired(0), paired(2)) + world_ms;
      for (int rank = 0; rank < 4; ++rank) {
        TraceText& trace = traces.at(rank);
        const double zero = now + (1e6 * rank);
        const double issued = zero + begun(rank);
        trace.step(step, zero, end);
        trace.event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", zero, load_ms(step, rank));
        trace.event(
            "cpu_op", "aten::mm", issued, 0.01,
            fmt::format(R"("Input type": ["c10::BFloat16", "c10::BFloat16"], "Input Dims": [[{}, 4096], [4096, 8192]])",
                        rows(step, rank)));
        trace.kernel("nvjet_tst_128x256", issued + 0.001, issued + 0.001, gemm_ms(step, rank) - 0.001);
        trace.record("allreduce", issued + 1, rank < 2 ? "0, 1" : "2, 3");
        trace.kernel("ncclDevKernel_Generic", issued + 1.001, zero + computed(rank), paired(rank) - computed(rank));
        trace.record("allreduce", issued + 2, "0, 1, 2, 3");
        trace.kernel("void rccl_main_kernel<1>(int)", issued + 2.001, zero + paired(rank), end - paired(rank));
      }
      now += end;
    }
    const Scratch scratch;
    for (int rank = 0; rank < files; ++rank) traces.at(rank).write(scratch, rank, 4, per_host);
    return Explained(scratch.path(), flags);
  }
};

TEST(Profiles, AHealthyRunIsSplitAndHasNoSuspect) {
  for (const char* flags : {"", "--cluster h100"}) {
    const Explained found = GpuTraces().explained(flags);
    EXPECT_NEAR(found.ms("step_time_s"), 102, 0.01);
    EXPECT_NEAR(found.ms("replayed_step_time_s"), 102, 0.01);
    EXPECT_NEAR(found.ms("measured.kinds_s.gemm"), 100, 0.01);
    EXPECT_NEAR(found.ms("measured.exposed_s.world"), 1, 0.01);
    EXPECT_NEAR(found.ms("measured.exposed_s.groups of 2"), 1, 0.01);
    EXPECT_NEAR(found.at("gemms.0.tflops").as_number(), 703.7, 0.1);
    EXPECT_THAT(found.kinds(), IsEmpty());
    EXPECT_EQ(found.warnings, "");
  }
}

TEST(Profiles, NameTheSlowRankAndItsHostButNotFromThoseThatWait) {
  const auto on_rank_3 = [](double ms, double otherwise) {
    return [=](int, int rank) { return rank == 3 ? ms : otherwise; };
  };
  for (const GpuTraces& traces : {GpuTraces{.gemm_ms = on_rank_3(150, 100)}, GpuTraces{.host_ms = on_rank_3(50, 0)}}) {
    const Explained found = traces.explained();
    ASSERT_THAT(found.kinds(), ElementsAre("worker"));
    EXPECT_THAT(found.text, HasSubstr("Rank 3 on node0 is slow"));
    EXPECT_NEAR(found.ms("causes.0.saving_s"), 50, 0.01);
    EXPECT_NEAR(found.ms("measured.waiting_s"), 50 * 0.75, 0.01);
    const Explained alone = traces.explained("--cluster h100", 1);
    EXPECT_THAT(alone.kinds(), ElementsAre("communication"));
    EXPECT_THAT(alone.text, HasSubstr("Only 1 of the 4 ranks"));
  }
}

TEST(Profiles, ARankThatTurnsSlowIsNamedAndIsNoPause) {
  const Explained found =
      GpuTraces{.gemm_ms = [](int step, int rank) { return rank == 2 && step >= 3 ? 300 : 100; }}.explained();
  ASSERT_THAT(found.kinds(), ElementsAre("worker"));
  EXPECT_EQ(found.json("causes.0.ranks"), "[2]");
  EXPECT_NEAR(found.ms("causes.0.saving_s"), 200 * 3.0 / 6, 0.01);
}

TEST(Profiles, TwoFaultsThatHideEachOtherAreBothNamed) {
  const Explained found = GpuTraces{.load_ms = [](int, int rank) { return rank == 1 ? 50 : 0; },
                                    .gemm_ms = [](int, int rank) { return rank == 3 ? 150 : 100; }}
                              .explained();
  EXPECT_THAT(found.kinds(), ::testing::UnorderedElementsAre("worker", "loader"));
  EXPECT_NEAR(found.ms("mended_step_time_s"), 102, 0.01);
}

TEST(Profiles, ANetworkIsNotHeldToNvlinksSpeed) {
  const Explained found = GpuTraces{.world_ms = 20, .per_host = 1}.explained("--cluster h100");
  EXPECT_THAT(found.kinds(), IsEmpty());
  EXPECT_THAT(found.warnings, HasSubstr("ranks 0 and 1 in one node, but they ran on node0 and node1"));
  EXPECT_THAT(GpuTraces{.world_ms = 20}.explained("--cluster h100").kinds(), ElementsAre("link"));
}

TEST(Profiles, OfSeveralCyclesTheLastCounts) {
  const Scratch scratch;
  for (const int step : {3, 20}) {
    TraceText trace;
    trace.step(step, 0, step);
    trace.kernel("gemm", 0, 0, step);
    std::filesystem::rename(trace.write(scratch), scratch.path(fmt::format("cycle{}.json", step)));
  }
  const Explained found(scratch.path());
  EXPECT_NEAR(found.ms("step_time_s"), 20, 0.01);
  EXPECT_THAT(found.warnings, HasSubstr("leaving out 1 trace of earlier steps"));
}

TEST(Profiles, ARankWithMoreWorkIsNotSlow) {
  const auto scaled = [](double figure) { return [=](int, int rank) { return figure * (rank == 3 ? 2 : 1); }; };
  const Explained found = GpuTraces{.gemm_ms = scaled(100), .rows = scaled(1 << 20)}.explained();
  ASSERT_THAT(found.kinds(), ElementsAre("data"));
  EXPECT_NEAR(found.ms("causes.0.saving_s"), 200 - 125, 0.01);
}

TEST(Profiles, TellTheLoaderFromTheHostAndFromAPause) {
  const Explained loading = GpuTraces{.load_ms = [](int, int rank) { return rank == 1 ? 30 : 0; }}.explained();
  ASSERT_THAT(loading.kinds(), ElementsAre("loader"));
  EXPECT_EQ(loading.json("causes.0.ranks"), "[1]");
  EXPECT_NEAR(loading.ms("causes.0.saving_s"), 30, 0.01);
  const Explained hosting = GpuTraces{.host_ms = GpuTraces::always(30)}.explained();
  ASSERT_THAT(hosting.kinds(), ElementsAre("host"));
  EXPECT_NEAR(hosting.ms("causes.0.saving_s"), 30, 0.01);
  const Explained pausing = GpuTraces{.host_ms = [](int step, int rank) { return step == rank ? 60 : 0; }}.explained();
  ASSERT_THAT(pausing.kinds(), ElementsAre("pause"));
  EXPECT_NEAR(pausing.ms("causes.0.saving_s"), 4 * 60 / 6.0, 0.01);
}

TEST(Profiles, FindASlowLinkByItsLikeOrByTheCluster) {
  const Explained pair = GpuTraces{.pair_ms = [](int, int rank) { return rank < 2 ? 1 : 21; }}.explained();
  ASSERT_THAT(pair.kinds(), ElementsAre("link"));
  EXPECT_EQ(pair.json("causes.0.ranks"), "[2,3]");
  EXPECT_NEAR(pair.ms("causes.0.saving_s"), 20, 0.01);
  EXPECT_THAT(GpuTraces{.world_ms = 20}.explained().kinds(), IsEmpty());
  const Explained all = GpuTraces{.world_ms = 20}.explained("--cluster h100");
  ASSERT_THAT(all.kinds(), ElementsAre("link"));
  EXPECT_NEAR(all.ms("causes.0.saving_s"), 21 - all.ms("calls.0.expected_s") - all.ms("calls.1.expected_s"), 0.01);
  EXPECT_EQ(GpuTraces{.world_ms = 200}.explained().json("causes.0.upper_bound"), "true");
}

TEST(Profiles, CompareGemmsWithTheirShapesAndTheStepWithItsJob) {
  const Explained found = GpuTraces{.gemm_ms = GpuTraces::always(400)}.explained("--cluster h100");
  ASSERT_THAT(found.kinds(), ElementsAre("kernel"));
  EXPECT_NEAR(found.ms("causes.0.saving_s"), 400 - found.ms("gemms.0.expected_s"), 0.01);
  const std::string job = "--model gpt2 --cluster h100 --seq-len 1024 --global-batch 16 --tp 2 --gpus ";
  const Explained beside = GpuTraces().explained(job + "4");
  EXPECT_NEAR(beside.ms("measured.exposed_s.tp"), 1, 0.01);
  EXPECT_GT(beside.ms("expected.exposed_s.tp"), 0);
  EXPECT_EQ(beside.json("workers.3.dp"), "1");
  EXPECT_REFUSED(GpuTraces().explained(job + "8"), "is of a job of 4 ranks");
}

TEST(Profiles, AStepLastsUntilTheDeviceHasCaughtUp) {
  TraceText trace;
  trace.event("kernel", "left over", 0, 20, R"("correlation": 0)");
  trace.event("kernel", "ncclKernel_AllReduce", 20, 10, R"("correlation": 1)");
  for (const int step : {0, 1}) {
    trace.step(step, 10 * step, 10);
    trace.kernel("gemm", (10 * step) + 1, 30 + (50 * step), 50);
  }
  const Scratch scratch;
  const Explained found(trace.write(scratch));
  EXPECT_NEAR(found.ms("step_time_s"), 50, 1e-6);
  EXPECT_NEAR(found.at("shares.compute").as_number(), 1, 1e-9);
}

TEST(Profiles, BatchedSendsJoinAPipelinesStages) {
  const Scratch scratch;
  for (const int rank : {0, 1}) {
    TraceText trace;
    trace.step(0, 0, 124);
    for (const int round : {0, 1, 2, 3}) {
      const double start = 31 * round;
      const double ms = rank == 0 ? 10 : 30;
      trace.kernel("gemm", start, start, ms);
      trace.record("send", start + 1, "0, 1", fmt::format(R"(, "Dst Rank": {})", 1 - rank));
      trace.record("recv", start + 2, "0, 1", fmt::format(R"(, "Src Rank": {})", 1 - rank));
      trace.kernel("ncclDevKernel_SendRecv", start + 3, start + ms, 31 - ms);
    }
    trace.write(scratch, rank, 2);
  }
  const Explained found(scratch.path());
  EXPECT_EQ(found.warnings, "");
  ASSERT_THAT(found.kinds(), ElementsAre("stage"));
  EXPECT_THAT(found.json("causes.0.finding"), HasSubstr("it may be that worker which is slow"));
  EXPECT_NEAR(found.ms("causes.0.saving_s"), 40, 1e-6);
}

TEST(Profiles, SortKernelsByTheirNames) {
  TraceText trace;
  trace.kernel("void fbgemm_gpu::permute<int>(int)", 0, 0, 1);
  trace.kernel("Cijk_Ailk_Bljk_BBS", 1, 1, 2);
  trace.kernel("void cutlass::device_kernel<flash::FlashAttnBwd>(Params)", 3, 3, 3);
  const Scratch scratch;
  const Explained found(trace.write(scratch));
  EXPECT_EQ(found.json("kernels.0.name"), R"("cutlass::device_kernel<flash::FlashAttnBwd>")");
  EXPECT_EQ(found.json("kernels.0.kind") + found.json("kernels.1.kind") + found.json("kernels.2.kind"),
            R"("attention""gemm""other")");
}

TEST(Profiles, AGlooThreadsCopyIsPartOfItsCall) {
  TraceText trace;
  trace.step(0, 0, 100);
  trace.event("cpu_op", "aten::linear", 0, 70);
  trace.event("cpu_op", "c10d::allgather_", 70, 0);
  trace.event("user_annotation", "gloo:all_gather", 70, 30, "", 2);
  trace.event("cpu_op", "aten::copy_", 95, 4, "", 2);
  const Scratch scratch;
  EXPECT_NEAR(Explained(trace.write(scratch, 0, 2)).at("shares.exposed_communication").as_number(), 0.3, 1e-9);
}

TEST(Profiles, ACallIsAwaitedThoughItsEndIsNotedLate) {
  TraceText trace;
  trace.step(0, 0, 100);
  trace.event("cpu_op", "aten::linear", 0, 20);
  trace.event("user_annotation", "gloo:all_reduce", 20, 74, "", 2);
  trace.event("cpu_op", "aten::add_", 90, 10);
  const Scratch scratch;
  const Explained found(trace.write(scratch, 0, 2));
  ASSERT_THAT(found.kinds(), ElementsAre("communication"));
  EXPECT_NEAR(found.ms("causes.0.saving_s"), 70, 1e-6);
}

Value inspected_trace(const TraceText& trace, int world, std::string* warnings = nullptr) {
  const Scratch scratch;
  Invocation invocation;
  Value data = inspect_command().run({{"files", trace.write(scratch, 0, world)}}, invocation).data;
  if (warnings != nullptr) *warnings = join(invocation.warnings.messages(), "\n");
  return data;
}

TEST(WholeTraces, ListCallsThatHaveOnlyAnAnnotationOrAKernel) {
  TraceText trace;
  const std::string shape = R"("Input type": ["float"], "Input Dims": [[100]])";
  trace.event("user_annotation", "nccl:all_to_all", 0, 1, shape);
  trace.kernel("ncclKernel_SendRecv", 0.5, 2, 3);
  trace.event("cpu_op", "c10d::allreduce_", 6, 1);
  trace.event("user_annotation", "nccl:all_reduce", 6.1, 0.5, shape);
  trace.kernel("ncclKernel_AllReduce", 6.2, 8, 1);
  trace.kernel("ncclDevKernel_AllGather_RING_LL", 10, 10, 1);
  trace.kernel("void deep_ep::internode::dispatch<false>(int)", 12, 12, 1);
  trace.kernel("void deep_ep::layout::get_dispatch_layout<256>(int)", 13, 13, 1);
  for (const int start : {14, 15}) trace.kernel("ncclKernel_SendRecv", start, start, 1);
  trace.event("cpu_op", "c10d::new_kind_", 20, 1);
  std::string warnings;
  const Value data = inspected_trace(trace, 8, &warnings);
  EXPECT_EQ(to_json(data.at("calls"), -1), R"({"all_reduce":1,"all_gather":1,"all_to_all":2})");
  EXPECT_EQ(data.at("bytes").at("all_to_all").as_count(), 400);
  EXPECT_THAT(warnings, HasSubstr("cannot read 1 call of c10d::new_kind_"));
  EXPECT_THAT(warnings, HasSubstr("cannot read the operation of 2 calls"));
  const Scratch scratch;
  EXPECT_NEAR(Explained(trace.write(scratch, 0, 8)).at("shares.exposed_communication").as_number(), 8.0 / 16, 1e-9);
}

TEST(WholeTraces, TakeASubgroupsSizeFromItsShapes) {
  TraceText trace;
  trace.event("cpu_op", "c10d::_allgather_base_", 0, 1,
              R"("Input type": ["float", "float"], "Input Dims": [[400], [100]])");
  EXPECT_EQ(inspected_trace(trace, 16).at("by_group").as_array().at(0).at("group_size").as_count(), 4);
}

TEST(WholeTraces, NeedNoCommunication) {
  TraceText trace;
  trace.kernel("gemm", 0, 0, 5);
  EXPECT_TRUE(inspected_trace(trace, 1).at("runnable").as_bool());
}

TEST(WholeTraces, AreChosenByFormatBesideAJob) {
  const Scratch scratch;
  const std::string job = scratch.file("job.yaml", "model: gpt2\ngpus: 2\nseq_len: 8\nglobal_batch: 2\n");
  Invocation invocation;
  const Options options{{"files", "data/formats/kineto-nccl.json"}, {"input_format", "kineto"}, {"against", job}};
  EXPECT_EQ(inspect_command().run(options, invocation).data.at("against").as_string(), job);
}

}  // namespace
}  // namespace tutti
