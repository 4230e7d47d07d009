#include <functional>

#include "formats/running.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

/// An all-reduce on eight GPUs of each host, which fails at a bandwidth of 0.
std::string nccl_log(const std::vector<int>& hosts, double busbw_gbs, int wrong = 0) {
  std::string text =
      "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1 minBytes 1073741824 maxBytes 4294967296\n";
  if (busbw_gbs == 0)
    return text + fmt::format("gpu-{}: Test NCCL failure common.cu:1 'remote process exited'\n", hosts.front());
  const auto ranks = static_cast<int>(8 * hosts.size());
  for (int rank = 0; rank < ranks; ++rank)
    text += fmt::format("#  Rank {} Group 0 Pid 1 on gpu-{} device {} [0x10] NVIDIA A100-SXM4-80GB\n", rank,
                        hosts[rank / 8], rank % 8);
  text += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
  for (Count bytes = Count{1} << 30; bytes <= Count{1} << 32; bytes *= 2) {
    const double algbw = busbw_gbs * ranks / (2 * (ranks - 1));
    text += fmt::format("{0} {1} float sum -1  {2:.1f} {3:.2f} {4:.2f} {5}  {2:.1f} {3:.2f} {4:.2f} {5}\n", bytes,
                        bytes / 4, static_cast<double>(bytes) / algbw / 1e3, algbw, busbw_gbs, wrong);
  }
  return text + "# Avg bus bandwidth : 1\n";
}

void write_pairs(const Scratch& scratch, const std::function<double(int, int)>& busbw_gbs) {
  for (int one = 1; one <= 6; ++one) {
    for (int other = one + 1; other <= 6; ++other)
      scratch.file(fmt::format("n2_gpu-{}_gpu-{}.log", one, other), nccl_log({one, other}, busbw_gbs(one, other)));
  }
}

Answer diagnosed_pairs(const std::function<double(int, int)>& busbw_gbs, const std::string& flags = {}) {
  const Scratch scratch;
  write_pairs(scratch, busbw_gbs);
  return {diagnose_command(), scratch.path(), flags};
}

TEST(LogDiagnosis, HealthyLogsHaveNoSuspect) {
  const Answer answer = diagnosed_pairs([](int one, int other) { return 170 + one + other; });
  EXPECT_EQ(answer.report.status, 0);
  EXPECT_EQ(answer.each("findings", "text"), "");
  EXPECT_EQ(answer.at("matrix").at("cells").as_array().size(), 15);
}

TEST(LogDiagnosis, NamesTheHostBehindSlowOrFailedRuns) {
  const Answer slow = diagnosed_pairs([](int one, int other) { return one == 3 || other == 3 ? 90 : 180; });
  EXPECT_EQ(slow.each("suspects", "host") + slow.each("suspects", "state"), "gpu-3slow");
  EXPECT_EQ(slow.report.status, 1);
  // No log lists this host, and only its peers report the error.
  const Answer dead = diagnosed_pairs([](int /*one*/, int other) { return other == 6 ? 0 : 180; });
  EXPECT_EQ(dead.each("suspects", "host"), "gpu-6");
  EXPECT_THAT(dead.text(), HasSubstr("fails in 5 runs, as in n2_gpu-1_gpu-6.log: gpu-1: Test NCCL failure"));
  EXPECT_EQ(
      diagnosed_pairs([](int one, int other) { return other == 5 && one < 3 ? 0 : 180; }).each("suspects", "host"),
      "gpu-5");
}

TEST(LogDiagnosis, NamesNoHostWhereNoneStandsOut) {
  const Answer one_pair = diagnosed_pairs([](int one, int other) { return one == 1 && other == 2 ? 90 : 180; });
  EXPECT_EQ(one_pair.each("findings", "culprit") + one_pair.each("suspects", "host"), "unknown");
  const Answer racks = diagnosed_pairs([](int one, int other) { return one % 2 == other % 2 ? 180 : 90; });
  EXPECT_EQ(racks.each("suspects", "host"), "");
  EXPECT_THAT(racks.text(), HasSubstr("gpu-1, gpu-3, gpu-5; gpu-2, gpu-4, gpu-6"));
  EXPECT_EQ(diagnosed_pairs([](int, int) { return 0; }).each("findings", "culprit"), "everything");
  EXPECT_EQ(diagnosed_pairs([](int, int) { return 20; }, "--cluster a100").each("findings", "culprit"), "everything");
}

TEST(LogDiagnosis, AFewFastRunsShowThatMostAreSlow) {
  EXPECT_EQ(diagnosed_pairs([](int, int other) { return other <= 3 ? 180 : 90; }).each("suspects", "host"),
            "gpu-4 gpu-5 gpu-6");
  const Answer racks = diagnosed_pairs([](int one, int other) { return one % 3 == other % 3 ? 180 : 90; });
  EXPECT_EQ(racks.each("suspects", "host"), "");
  EXPECT_THAT(racks.text(), HasSubstr("gpu-1, gpu-4; gpu-2, gpu-5; gpu-3, gpu-6"));
  EXPECT_THAT(diagnosed_pairs([](int, int other) { return other == 2 ? 180 : 90; }).text(),
              HasSubstr("n2_gpu-1_gpu-2.log reaches 180"));
}

TEST(LogDiagnosis, SingleHostsExplainTheirPairs) {
  const Scratch scratch;
  for (int host = 1; host <= 6; ++host)
    scratch.file(fmt::format("n1_gpu-{}.log", host), nccl_log({host}, host == 2 ? 100 : 230));
  for (const int host : {1, 3, 5})
    scratch.file(fmt::format("n2_gpu-{}_gpu-{}.log", host, host + 1), nccl_log({host, host + 1}, host == 1 ? 80 : 180));
  EXPECT_EQ(Answer(diagnose_command(), scratch.path()).each("suspects", "host"), "gpu-2");
  scratch.file("n1_gpu-2.log", nccl_log({2}, 230));
  EXPECT_EQ(Answer(diagnose_command(), scratch.path()).each("suspects", "culprit"), "link link");
}

TEST(LogDiagnosis, CountsWrongCutAndUnstartedRuns) {
  const Scratch scratch;
  for (int host = 1; host <= 3; ++host)
    scratch.file(fmt::format("gpu-{}.log", host), nccl_log({host}, 230, host == 2 ? 5 : 0));
  const std::string whole = nccl_log({4}, 230);
  scratch.file("gpu-4.log", whole.substr(0, whole.size() - 50));
  scratch.file("gpu-5.log", "ssh: connect to host gpu-5 port 22: No route to host\n");
  scratch.file("dmesg_gpu-1.txt", "error\n");
  const Answer answer(diagnose_command(), scratch.path());
  EXPECT_EQ(answer.each("suspects", "host") + " " + answer.each("suspects", "state"),
            "gpu-2 gpu-4 gpu-5 wrong failed failed");
  EXPECT_THAT(answer.text(), HasSubstr("No route to host"));
  EXPECT_THAT(answer.warnings, HasSubstr("dmesg_gpu-1.txt"));
  EXPECT_REFUSED(Answer(diagnose_command(), scratch.path(), "--passes 2"), "cannot be combined with logs");
  EXPECT_REFUSED(Answer(diagnose_command(), scratch.path("dmesg_gpu-1.txt")), "holds no log of nccl-tests");
}

TEST(LogDiagnosis, ARingAtLineRateOnTwoHostsIsHealthy) {
  const std::string cluster = "--cluster a100 --network-gbps 800";
  const Answer ring = diagnosed_pairs([](int, int) { return 94; }, cluster);
  EXPECT_EQ(ring.report.status, 0);
  EXPECT_THAT(ring.warnings, HasSubstr("taken for a ring"));
  EXPECT_EQ(diagnosed_pairs([](int, int) { return 94; }, cluster + " --nccl-algo tree").report.status, 1);
  EXPECT_EQ(diagnosed_pairs([](int, int) { return 70; }, cluster).report.status, 1);
}

TEST(BenchmarkLog, ReadsALaunchersTagInsideARow) {
  const Scratch scratch;
  const std::string clean = nccl_log({1, 2}, 90);
  for (const std::string tag : {"[0]", "[0] ", "0: ", "[default0]:"}) {
    const std::string tagged = replace_all(replace_all(tag + clean, "\n", "\n" + tag), "  ", tag + "  ");
    EXPECT_EQ(fact(scratch.file("tagged", replace_all(tagged, "#" + tag, "#")), "runs"),
              fact(scratch.file("clean", clean), "runs"))
        << tag;
  }
}

}  // namespace
}  // namespace tutti
