#include <cmath>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "formats/bench_result.hpp"
#include "formats/benchmark_log.hpp"
#include "formats/calibration_inputs.hpp"
#include "formats/files.hpp"
#include "formats/json.hpp"
#include "formats/replay_result.hpp"
#include "formats/sample.hpp"
#include "formats/text/limits.hpp"
#include "formats/workload_formats.hpp"
#include "report/inspect/inspection.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Report inspected(const std::string& path, const std::string& flags = {}) {
  Options options = options_of_flags(flags);
  options.add("files", path);
  Invocation invocation;
  return inspect_command().run(options, invocation);
}

std::string warnings_of(const std::string& path, const std::string& flags = {}) {
  Options options = options_of_flags(flags);
  options.add("files", path);
  Invocation invocation;
  inspect_command().run(options, invocation);
  return join(invocation.warnings.messages(), "\n");
}

std::string fact(const std::string& path, std::string_view key, const std::string& flags = {}) {
  return to_json(inspected(path, flags).data.at(key), -1);
}

Workload imported(const std::string& path, const std::string& flags = {}) {
  Warnings warnings;
  return import_workload(path, options_of_flags(flags), warnings);
}

std::vector<std::string> step_of(const std::string& path, Count rank, const std::string& flags = {}) {
  return recorded_form(imported(path, flags), rank, Phase::step);
}

/// c for compute, b for a blocking call, p for a posted one and w for a wait.
std::string rhythm_of(const Workload& workload) {
  std::string rhythm;
  OpCursor cursor(workload, 0, Phase::step);
  while (const Op* op = cursor.next()) {
    const auto* comm = std::get_if<Comm>(&op->action);
    if (comm != nullptr) rhythm += comm->slot == no_slot ? 'b' : 'p';
    if (comm == nullptr) rhythm += std::holds_alternative<Wait>(op->action) ? 'w' : 'c';
  }
  return rhythm;
}

std::vector<long> compute_us_of(const Workload& workload) {
  std::vector<long> times;
  OpCursor cursor(workload, 0, Phase::step);
  while (const Op* op = cursor.next()) {
    if (const auto* kernel = std::get_if<Kernel>(&op->action))
      times.push_back(std::lround(std::get<MeasuredTime>(*kernel).seconds * 1e6));
  }
  return times;
}

std::string changed(const Scratch& scratch, const std::string& name, std::string_view from, std::string_view to) {
  return scratch.file("changed0", replace_all(read_text(sample(name)), from, to));
}

TEST(Aicb, ListsSizesAsTheyAreAndPadsTheWorkload) {
  EXPECT_EQ(fact(sample("aicb.csv"), "bytes"),
            R"({"all_reduce":1,"all_gather":8192,"reduce_scatter":8190,"broadcast":4096,"reduce":512,"barrier":0})");
  EXPECT_THAT(
      step_of(sample("aicb.csv"), 0),
      ElementsAre("step,all_gather,0 1,,bf16,2048,4096", "step,reduce_scatter,0 1,,bf16,4096,2048",
                  "step,reduce,0 1,1,bf16,256,256", "step,all_reduce,0 1,,uint8,1,1", "step,barrier,0 1,,uint8,0,0"));
}

TEST(Aicb, GivesEachStageItsProgramAndDropsAFaultySetUp) {
  EXPECT_THAT(step_of(sample("aicb-stages.csv"), 3),
              ElementsAre("step,recv,1 3,1,bf16,0,64", "step,send,1 3,1,bf16,64,0"));
  EXPECT_THAT(fact(sample("aicb-stages.csv"), "assumptions"), HasSubstr("the set-up is left out"));
}

TEST(Aicb, NamesTheFlagThatSuppliesTheLayout) {
  const Scratch scratch;
  const std::string path =
      scratch.file("w", "comm_group;comm_type;msg_size\nCommGroup.ep_group;CommType.all_to_all;4M\n");
  EXPECT_THAT(fact(path, "lacks"), HasSubstr("--gpus"));
  EXPECT_REFUSED(imported(path, "--gpus 8"), "--ep");
  EXPECT_THAT(step_of(path, 5, "--gpus 8 --ep 2 --tp 2"), ElementsAre("step,all_to_all,5 7,,bf16,2000000,2000000"));
  EXPECT_REFUSED(imported(sample("aicb.csv"), "--gpus 8"), "the file has 2");
  EXPECT_REFUSED(imported(changed(scratch, "aicb.csv", "8192", "many")), "line 5: msg_size is \"many\"");
}

TEST(Aicb, WarnsOfAFileCutBetweenRows) {
  const std::string whole = read_text(sample("aicb.csv"));
  EXPECT_EQ(warnings_of(sample("aicb.csv")), "");
  EXPECT_THAT(warnings_of(Scratch().file("w", whole.substr(0, whole.find("CommType.barrier")))),
              HasSubstr("line 9: no epoch_end closes step 1"));
}

TEST(Simai, RunsForwardDownAndBackwardUp) {
  EXPECT_THAT(step_of(sample("simai.txt"), 0),
              ElementsAre("step,all_reduce,0 1,,bf16,2500,2500", "step,all_to_all,0 2,,bf16,3500,3500",
                          "step,all_gather,0 1,,bf16,100,200", "step,all_reduce,0 4,,bf16,300,300",
                          "step,all_reduce,0 1,,bf16,3000,3000", "step,reduce_scatter,0 2 4 6,,bf16,4000,1000"));
  EXPECT_EQ(rhythm_of(imported(sample("simai.txt"))), "cbbbpcbp");
  EXPECT_THAT(compute_us_of(imported(sample("simai.txt"), "--compute-times " + sample("aiob.txt"))),
              ElementsAre(100, 300, 150, 150, 50, 50));
  EXPECT_REFUSED(imported(changed(Scratch(), "simai.txt", "\n3\n", "\n5\n")),
                 "line 2: it declares 5 rows, but holds 3");
}

TEST(Param, KeepsRootsSplitsBatchesAndWaits) {
  EXPECT_THAT(step_of(sample("param"), 1),
              ElementsAre("step,all_reduce,0 1,,fp32,500,500", "step,broadcast,0 1,1,fp32,8,8",
                          "step,all_to_all,0 1,,fp32,70,60", "step,send,0 1,0,fp32,6,0", "step,recv,0 1,0,fp32,0,6",
                          "step,barrier,0 1,,uint8,0,0"));
  EXPECT_EQ(rhythm_of(imported(sample("param"))), "pcwbbbbb");
  EXPECT_EQ(step_of(sample("param/0.json"), 1).at(2), "step,all_to_all,0 1,,fp32,40,40");
}

TEST(Kineto, CountsAnNcclCallOnceAndKeepsItsOverlap) {
  const std::string path = sample("kineto-nccl.json");
  EXPECT_THAT(step_of(path, 0), ElementsAre("step,all_gather,0 1,,bf16,32,64", "step,all_reduce,0 1,,bf16,100,100"));
  EXPECT_EQ(rhythm_of(imported(path)), "cbcpcwc");
  EXPECT_THAT(compute_us_of(imported(path)), ElementsAre(100, 300, 200, 200));
}

TEST(Kineto, ReadsAnOldTraceByItsAnnotationsAndTimesOnlyKernels) {
  const Scratch scratch;
  const std::string trace = R"({"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": [
    {"ph": "X", "cat": "cpu_op", "name": "nccl:all_reduce", "ts": 10, "dur": 5,
     "args": {"External id": 7, "Input Dims": [[100]], "Input type": ["float"]}},
    {"ph": "X", "cat": "Kernel", "name": "ncclKernel_AllReduce", "ts": 20, "dur": 500, "args": {"external id": 7}}]})";
  const std::string path = scratch.file("old", trace);
  EXPECT_EQ(fact(path, "bytes"), R"({"all_reduce":400})");
  const auto seconds = [](const std::string& file) {
    return inspected(file).data.at("by_group").as_array().at(0).at("time_s");
  };
  EXPECT_NEAR(seconds(path).as_number(), 500e-6, 1e-9);
  EXPECT_TRUE(seconds(scratch.file("host", replace_all(trace, "ncclKernel", "other"))).is_null());
}

TEST(Kineto, ReadsARealGlooStepOfTwoRanks) {
  EXPECT_EQ(fact(sample("kineto-gloo"), "bytes"), R"({"all_reduce":500992,"broadcast":64})");
  EXPECT_EQ(imported(sample("kineto-gloo")).programs.size(), 2);
  EXPECT_EQ(fact(sample("kineto-gloo"), "late_rank"), "1");
}

TEST(Kineto, AsksForMembersThatTheTraceLacks) {
  const Scratch scratch;
  const std::string path = changed(scratch, "kineto-nccl.json", "\"[2, 3]\"", "\"[2, ...]\"");
  EXPECT_REFUSED(imported(path), "--group 3=");
  EXPECT_EQ(step_of(path, 1, "--group 3=0,2").at(0), "step,all_gather,1 3,,bf16,32,64");
  EXPECT_REFUSED(imported(path, "--group 3=1,2"), "follow no pattern");
}

TEST(ExecutionTrace, OrdersNodesByIdAndCountsEachCallOnce) {
  const std::string path = sample("execution-trace.json");
  EXPECT_THAT(step_of(path, 1),
              ElementsAre("step,reduce_scatter,1 3,,fp32,64,32", "step,broadcast,0 1 2 3,3,int64,12,12"));
  EXPECT_EQ(rhythm_of(imported(path)), "pbw");
}

TEST(FlightRecorder, NamesTheRanksThatAreLateOrNeverArrive) {
  const Value data = inspected(sample("flight-recorder")).data;
  EXPECT_EQ(to_json(data.at("never_arrived"), -1), "[2]");
  EXPECT_EQ(data.at("standstills").as_array().at(0).at("call").as_count(), 9);
  EXPECT_EQ(data.at("late_rank").as_count(), 1);
}

TEST(FlightRecorder, NamesARankThatLeftNoDumpOrMadeAnotherCall) {
  const Scratch scratch;
  scratch.file("trace_0", read_text(sample("flight-recorder/rank0.json")));
  scratch.file("trace_2", read_text(sample("flight-recorder/rank0.json")));
  EXPECT_EQ(fact(scratch.path(), "never_arrived"), "[1]");
  scratch.file("trace_1", replace_all(read_text(sample("flight-recorder/rank0.json")), "all_reduce", "broadcast"));
  EXPECT_THAT(fact(scratch.path(), "standstills"), HasSubstr(R"("differing":[1])"));
}

TEST(FlightRecorder, ReadsPicklesAsItReadsJson) {
  for (const char* name : {"pickle-protocol2.pkl", "pickle-protocol5.pkl", "flight-recorder/rank0.json"}) {
    EXPECT_EQ(fact(sample(name), "bytes"), R"({"all_reduce":512})") << name;
  }
}

TEST(DeepSpeedLog, TakesOneRanksCallsOrElseTheSummary) {
  EXPECT_THAT(step_of(sample("deepspeed-log.log"), 0), ElementsAre("step,all_gather,0 1 2 3,,bf16,786432,3145728"));
  EXPECT_EQ(fact(changed(Scratch(), "deepspeed-log.log", "comm op", ""), "calls"), R"({"all_reduce":3})");
}

TEST(DeepSpeedLog, SaysWhenAGatherIsOnlyAShare) {
  const Scratch scratch;
  const std::string path = scratch.file("log", "comm op: all_gather | time (ms): 1 | msg size: 4 KB |\n");
  EXPECT_THAT(warnings_of(path), HasSubstr("one rank's share"));
  EXPECT_THAT(warnings_of(path, "--gpus 4"), ::testing::Not(HasSubstr("one rank's share")));
  EXPECT_EQ(fact(path, "bytes", "--gpus 4"), R"({"all_gather":16384})");
}

/// "op ranks: bytes time, ..." for each run.
std::vector<std::string> runs_in(const std::string& name, const std::string& flags = {}) {
  std::vector<std::string> runs;
  const Value data = inspected(name.starts_with('/') ? name : sample(name), flags).data;
  for (const Value& run : data.at("runs").as_array()) {
    runs.push_back(run.at("op").to_text() + " " + run.at("ranks").to_text());
    for (const Value& point : run.at("results").as_array())
      runs.back() += ": " + point.at("bytes").to_text() + " " + point.at("time_us").to_text();
  }
  return runs;
}

TEST(BenchmarkLogs, SurviveNoiseAndInferWhatIsNotSaid) {
  EXPECT_THAT(runs_in("benchmark-log-nccl.txt"),
              ElementsAre("all_gather 2: 1024 20.5: 1073741824 12000", "all_reduce 8: 400000000 4000"));
  EXPECT_THAT(runs_in("benchmark-log-nccl.json"), ElementsAre("all_to_all 2: 64 7.5"));
  EXPECT_THAT(runs_in("benchmark-log-mpi.txt", "--gpus 4"),
              ElementsAre("all_gather 4: 64 3.25", "broadcast 6: 32 2", "all_to_all 8: 256 41.5"));
  EXPECT_REFUSED(inspected(changed(Scratch(), "benchmark-log-nccl.txt", "175.00  1e-07", "")),
                 "line 11: this result row is cut short");
}

TEST(BenchmarkLogs, AreNotMisledByAShortenedListOfRanks) {
  const Scratch scratch;
  const auto log = [&](std::string_view last_rank, std::string_view bandwidths) {
    return scratch.file("log", "# Rank 0 Pid 1 on a device 0\n...\n# Rank " + std::string(last_rank) +
                                   " Pid 2 on b device 0\n400 100 float sum -1 4 " + std::string(bandwidths) +
                                   " 0 4 1 1 0\n");
  };
  EXPECT_THAT(runs_in(log("15", "0.10 0.19")), ElementsAre("all_reduce 16: 400 4"));
  EXPECT_THAT(runs_in(log("1", "100.00 175.00")), ElementsAre("all_reduce 8: 400 4"));
  EXPECT_THAT(warnings_of(scratch.path("log")), HasSubstr("lists only 2 of its 8 ranks"));
}

TEST(BenchmarkLogs, TakeOtherLabelsAndOldSendrecv) {
  const Scratch scratch;
  for (const std::string label : {"node1: ", "2024-05-01T12:00:01.5Z ", "[1,0]<stdout>:"}) {
    EXPECT_THAT(runs_in(scratch.file("log", label + "400 100 float 4 1.5 1.5 [1,0]<stdout>: 0e+00 4 1.5 1.5 0e+00\n"),
                        "--gpus 2"),
                ElementsAre("send 2: 400 4"));
  }
  EXPECT_THAT(
      runs_in(scratch.file("osu", "# OSU MPI Latency Test\n# Size Latency (us)\n[a:1] 15 more processes\n8 2\n")),
      ElementsAre("send 2: 8 2"));
}

TEST(BenchmarkLogs, KeepRowsAfterACommentAndRefuseHalfANumber) {
  const Scratch scratch;
  const std::string osu = "# OSU MPI Latency Test\n# Size Latency (us)\n8 2.50\n# odd\n16 31.25";
  EXPECT_THAT(runs_in(scratch.file("osu", osu)), ElementsAre("send 2: 8 2.5: 16 31.25"));
  EXPECT_REFUSED(inspected(scratch.file("cut", osu.substr(0, osu.size() - 4))), "line 5: this result row is cut short");
  EXPECT_THAT(
      runs_in(scratch.file(
          "imb", "# Benchmarking Bcast\n# #processes = 2\n#bytes #repetitions t_avg[usec]\n8 9 2\n# odd\n16 9 3\n")),
      ElementsAre("broadcast 2: 8 2: 16 3"));
}

TEST(BenchmarkLogs, WarnOfAStoppedRunAndOfLaunchTimes) {
  const Scratch scratch;
  EXPECT_EQ(warnings_of(sample("benchmark-log-nccl.txt")), "");
  EXPECT_THAT(warnings_of(changed(scratch, "benchmark-log-nccl.txt", "maxBytes 1073741824", "maxBytes 2147483648")),
              HasSubstr("line 9: the run has no footer"));
  EXPECT_THAT(warnings_of(changed(scratch, "benchmark-log-nccl.txt", " time ", " cputime ")), HasSubstr("-C 1"));
}

TEST(BenchmarkLogs, WarnOfImbWithoutItsClosingLine) {
  const Scratch scratch;
  const std::string run =
      "# List of Benchmarks to run:\n# Benchmarking Bcast\n# #processes = 2\n#bytes #repetitions t_avg[usec]\n8 9 2\n";
  const std::string closing = "# All processes entering MPI_Finalize\n";
  EXPECT_EQ(warnings_of(scratch.file("log", run + closing)), "");
  EXPECT_THAT(warnings_of(scratch.file("log", run + closing + run)), HasSubstr("line 11: no closing line"));
  EXPECT_THAT(warnings_of(scratch.file("log", run + run + closing)), HasSubstr("line 5: no closing line"));
}

TEST(BenchmarkLogs, WarnOfParamWithFewerRowsThanSizes) {
  const Scratch scratch;
  const std::string head = "[Rank 0] allSizes: [8, 16] element_size: 4, groupSize 2\nCOMMS-RES total-size (B)\n";
  const std::string row = "COMMS-RES-all_reduce-float32 8 2 41.5 42 43 40 44 0.1 0.1 0.0\n";
  const std::string cut = head + row;
  const std::string whole = cut + row;
  EXPECT_EQ(warnings_of(scratch.file("log", whole)), "");
  for (const std::string& log : {cut, cut + whole})
    EXPECT_THAT(warnings_of(scratch.file("log", log)), HasSubstr("line 3: the table has 1 of the 2 sizes"));
}

TEST(BenchmarkLogs, KeepOsusFailedValidation) {
  const std::string log = "# OSU MPI Latency Test\n# Size Latency (us) Validation\n8 2.50 Pass\n16 3.00 Fail\n";
  Warnings warnings;
  const std::vector<BenchmarkPoint> points = parse_benchmark_log(log, "log", {}, warnings).at(0).points;
  EXPECT_EQ(points.at(0).wrong, 0);
  EXPECT_EQ(points.at(1).wrong, 1);
}

TEST(BenchmarkLogs, TakeNoOneSidedTestForASend) {
  for (const std::string test : {"MPI_Put Latency", "MPI_Get-CUDA Bandwidth", "One Sided MPI_Accumulate Latency"}) {
    Warnings warnings;
    const BenchmarkRun run =
        parse_benchmark_log("# OSU " + test + " Test v7.3\n# Size Latency (us)\n8 2.50\n", "log", {}, warnings).at(0);
    EXPECT_EQ(run.op, std::nullopt);
    EXPECT_THAT(warnings.messages(), ::testing::Contains(HasSubstr("no model of the test " + test)));
  }
}

TEST(OwnWorkloads, OpenPastTheLimitOfOtherDocuments) {
  const Scratch scratch;
  const std::string text = read_text("data/stored/version-1/workload.json");
  const std::size_t end = text.rfind(']');
  const std::string large =
      scratch.file("large", text.substr(0, end) + std::string(limits::whole_file_bytes, ' ') + text.substr(end));
  EXPECT_EQ(step_of(large, 0), step_of(scratch.file("small", text), 0));
}

TEST(BenchmarkLogs, AreNotKnownByAComment) {
  EXPECT_EQ(fact(Scratch().file("job", "# Benchmarking Llama\nmodel: gpt2\nseq_len: 8\n"), "kind"), "\"job\"");
}

TEST(BenchmarkLogs, StandBesideTheCluster) {
  const Scratch scratch;
  const std::string slow = changed(scratch, "benchmark-log-nccl.txt", "4000.0", "40000.0");
  EXPECT_TRUE(inspected(slow, "--cluster h100").data.at("runs").as_array().at(1).at("slow").as_bool());
  EXPECT_EQ(inspected(slow, "--cluster h100").status, 0);
  EXPECT_EQ(inspected(slow, "--cluster h100 --threshold 50").status, 1);
}

TEST(BenchResults, KeepTheWrongElementsOfCallsInPlace) {
  const BenchResult result{.points = {{.op = "all_reduce", .wrong = 0, .in_place = InPlaceFigures{.wrong = 3}}}};
  EXPECT_EQ(runs_of(result).at(0).points.at(0).wrong, 3);
}

TEST(BenchResults, WithWrongElementsInPlaceAreNotCalibratedOn) {
  BenchPoint point{
      .op = "all_reduce", .collective = Collective::all_reduce, .ranks = 2, .bytes = 8, .time_us = 5, .wrong = 0};
  BenchResult result{.setting = {.hosts = {"a", "a"}}, .groups = {{0, 1}}, .points = {point, point}};
  result.points[1].in_place = InPlaceFigures{.wrong = 3};
  const Scratch scratch;
  const std::array paths{scratch.file("result.json", to_json(bench_result_to_value(result)))};
  Warnings warnings;
  EXPECT_EQ(read_calibration_inputs(paths, {}, warnings).calls.size(), 1);
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("wrong data")));
}

TEST(BenchmarkLogs, OfARingOfSendsLoadABusTwiceAsMuchAsPairs) {
  const auto expected_us = [](const std::string& log) {
    const Value runs =
        inspected(Scratch().file("log", log), "--cluster cpu --network-gbps 1 --shared-bus --gpus 2").data.at("runs");
    return runs.as_array().at(0).at("results").as_array().at(0).at("expected_us").as_number();
  };
  const std::string imb_rows = "\n# #processes = 2\n#bytes #repetitions t[usec]\n1073741824 9 2\n";
  const double pair_us = expected_us("# Benchmarking PingPong" + imb_rows);
  EXPECT_NEAR(expected_us("# Benchmarking Sendrecv" + imb_rows) / pair_us, 2, 1e-3);
  const std::string nccl =
      "# Collective test starting: sendrecv_perf\n# nThread 1 nGpus 1 minBytes 8 maxBytes 8\n"
      "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
      "1073741824 268435456 float sum -1 40265 26.67 26.67 0 40265 26.67 26.67 N/A\n";
  EXPECT_NEAR(expected_us(nccl) / pair_us, 2, 1e-3);
}

TEST(ReplayResults, AreReadAsTheyWereWritten) {
  ReplayResult result{.setting = {.hosts = {"a", "b"}},
                      .compute = ComputeMode::wait,
                      .changes = {"scaled"},
                      .steps_s = {3, 1, 2},
                      .predicted_step_s = 4};
  result.cluster = "ours";
  const ReplaySummary summary = read_replay_summary(replay_result_to_value(result), "result");
  EXPECT_THAT(summary, testing::FieldsAre(testing::_, ComputeMode::wait, ElementsAre("scaled"), 3, 2.0, 4.0));
  EXPECT_EQ(summary.setting.hosts, result.setting.hosts);
  result.error = "rank 1 died";
  EXPECT_REFUSED(read_replay_summary(replay_result_to_value(result), "result"), "ended early: rank 1 died");
}

/// Gives `use` the path of a pipe that holds the text.
auto through_a_pipe(std::string_view text, const auto& use) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::pipe(ends.data()), 0);
  const Descriptor out(ends[0]);
  EXPECT_EQ(::write(Descriptor(ends[1]).get(), text.data(), text.size()), std::ssize(text));
  return use("/dev/fd/" + std::to_string(out.get()));
}

TEST(Pipes, AreReadOnce) {
  const auto kind = [](const std::string& path) { return fact(path, "kind"); };
  const std::string job = "model: gpt2\nseq_len: 64\ngpus: 1\nglobal_batch: 1\n";
  EXPECT_EQ(through_a_pipe(job, kind), "\"job\"");
  EXPECT_EQ(through_a_pipe("torchrun pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 2 "
                           "--vocab-size 8 --seq-length 8 --max-position-embeddings 8",
                           kind),
            "\"job\"");
  EXPECT_EQ(through_a_pipe(R"({"model_type": "gpt2", "n_layer": 3})", kind), "\"model\"");
  const auto title = [](const std::string& path) {
    Invocation invocation;
    return plan_command().run({{"from_file", path}, {"cluster", "h100"}}, invocation).data.at("title").as_string();
  };
  EXPECT_THAT(through_a_pipe(job, title), HasSubstr(" on 1 GPU, "));
}

TEST(Convert, ListsEveryFormatAfterATypo) { EXPECT_REFUSED(inspected(sample("aicb.csv"), "--to xyz"), "nanotron"); }

TEST(Against, FailsABenchmarkPastTheThreshold) {
  const Scratch scratch;
  const std::string against = "--against " + sample("benchmark-log-nccl.json");
  const std::string slower = changed(scratch, "benchmark-log-nccl.json", "7.5", "9");
  EXPECT_EQ(inspected(slower, against).status, 1);
  EXPECT_EQ(inspected(slower, against + " --threshold 20%").status, 0);
  EXPECT_EQ(inspected(sample("benchmark-log-nccl.json"), "--against " + slower).status, 0);
  EXPECT_REFUSED(inspected(sample("benchmark-log-nccl.txt"), against), "in common");
}

TEST(Against, ShowsTheFirstDifferingCall) {
  const Scratch scratch;
  const std::string against = "--against " + sample("aicb.csv");
  const std::string larger = changed(scratch, "aicb.csv", "512", "1024");
  EXPECT_EQ(fact(sample("aicb.csv"), "same", against), "true");
  EXPECT_THAT(fact(larger, "first_difference", against), HasSubstr(R"("call":3,"file":"reduce of 1,024 bytes)"));
  EXPECT_EQ(inspected(larger, against).status, 0);
  EXPECT_EQ(inspected(larger, against + " --threshold 99").status, 1);
}

TEST(Inspect, KnowsModelsJobsAndNothingElse) {
  const Scratch scratch;
  scratch.file("config.json", R"({"model_type": "gpt2"})");
  EXPECT_EQ(fact(scratch.path(), "parameters"), "124439808");
  EXPECT_EQ(fact(scratch.file("a", "model: llama-3-8b\ngpus: 8\nseq_len: 128\n"), "ranks"), "8");
  EXPECT_EQ(fact(scratch.file("e",
                              "--num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 8 --vocab-size 128 "
                              "--max-position-embeddings 8"),
                 "kind"),
            "\"job\"");
  EXPECT_REFUSED(inspected(scratch.file("b", "Dear all,\n")), "holds nothing that tutti knows");
  EXPECT_REFUSED(inspected(scratch.file("c", "\n")), "is empty");
  EXPECT_REFUSED(inspected(scratch.file("d", R"({"traceEvents": []})")), "no communication was found");
}

TEST(Inspect, NamesOptionsWithoutBearing) {
  for (const std::string flag : {"--op all_reduce", "--cluster h100", "--seq-len 8", "--input-format chakra"})
    EXPECT_THAT(warnings_of(sample("aicb.csv"), flag), HasSubstr(flag.substr(0, flag.find(' ')) + " has no bearing"));
  EXPECT_THAT(warnings_of(sample("kineto-nccl.json"), "--tp 2"), HasSubstr("--tp has no bearing"));
  EXPECT_EQ(warnings_of(sample("aicb.csv"), "--gpus 2 --dp 2 --step 1"), "");
}

TEST(Import, RefusesOptionsWithoutBearing) {
  EXPECT_REFUSED(imported(sample("kineto-nccl.json"), "--tp 2"), "--tp 2: cannot change the layout");
  EXPECT_REFUSED(imported(sample("aicb.csv"), "--input-format chakra"), "is of the format aicb");
  EXPECT_EQ(imported(sample("aicb.csv"), "--input-format aicb --dp 2").ranks, 2);
  const Scratch scratch;
  const std::string micro = scratch.file("w", "MICRO\n1\nmicro_test -1 1 NONE 0 1 NONE 0 1 ALLREDUCE 4096 1\n");
  EXPECT_REFUSED(imported(micro, "--gpus 2 --compute-times " + sample("aiob.txt")), "has no attention, MLP");
}

TEST(Inspect, LooksInsideAMarkdownFence) {
  const Scratch scratch;
  for (const char* name : {"aicb.csv", "simai.txt", "kineto-nccl.json"}) {
    const std::string fenced = scratch.file("fenced", "```text\n" + read_text(sample(name)) + "\n```\n");
    EXPECT_EQ(fact(fenced, "bytes"), fact(sample(name), "bytes")) << name;
  }
}

TEST(Inspect, FindsALaunchInAString) {
  const Scratch scratch;
  const std::string launch =
      "RUN='torchrun --nproc-per-node 4 pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 2 "
      "--seq-length 8 --vocab-size 128 --max-position-embeddings 8'\n";
  for (const char* use : {"", "echo $RUN | bash", "ssh a \"cd b; $RUN\"", "srun bash -l -c \"$RUN\"",
                          "srun $SHELL -euo pipefail -c \"$RUN\"", "sbatch --wrap=\"$RUN\""}) {
    EXPECT_EQ(fact(scratch.file("launch", launch + use), "ranks"), "4") << use;
  }
}

TEST(Inspect, WarnsOnceOfAnUnknownSectionOfDeepSpeeds) {
  const std::string warnings =
      warnings_of(Scratch().file("ds", R"({"train_micro_batch_size_per_gpu": 1, "novelty": {"a": 1, "b": {"c": 2}}})"));
  EXPECT_THAT(warnings, HasSubstr("novelty: tutti does not know this section"));
  EXPECT_EQ(warnings.find("novelty"), warnings.rfind("novelty"));
}

TEST(Inspect, RefusesACutFileAndKeepsTheOldOutput) {
  const Scratch scratch;
  const std::string output = scratch.file("output", "old");
  for (const char* name : {"aicb.csv", "simai.txt", "param/0.json", "kineto-nccl.json", "execution-trace.json",
                           "flight-recorder/rank0.json"}) {
    const std::string whole = read_text(sample(name));
    const std::string cut = scratch.file("cut", whole.substr(0, whole.size() - 20));
    EXPECT_REFUSED(inspected(cut, "--to aicb --output " + output), cut + ": line ") << name;
  }
  EXPECT_EQ(read_text(output), "old");
}

}  // namespace
}  // namespace tutti
