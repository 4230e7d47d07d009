// bench, replay and diagnose as a user starts them, on two local ranks.

#include <gmock/gmock.h>

#include <string>

#include "io/json.hpp"
#include "results/bench_file.hpp"
#include "support/binary.hpp"

namespace tutti {
namespace {

using testing::HasSubstr;

class OnTwoRanks : public testing::Test {
 protected:
  void SetUp() override {
    static const Printed probe = run_script("tutti bench barrier -n 1 --ranks 2 2>&1");
    if (probe.status == 2) GTEST_SKIP() << probe.text;
  }
};

TEST_F(OnTwoRanks, ReplayChecksAPipelineAndRunsItsCompute) {
  const Printed printed = run_script(
      "tutti replay --layers 4 --hidden 64 --ffn 128 --heads 4 --vocab 256 --seq-len 16 --global-batch 4 --gpus 2 "
      "--pp 2 --compute run --cluster h100 --check --steps 2 --format json");
  ASSERT_EQ(printed.status, 0);
  const Value result = printed.json();
  EXPECT_EQ(result.at("wrong"), Value(0));
  EXPECT_GE(result.at("calls").as_count(), 8);
  EXPECT_GT(result.at("predicted_step_time_s").as_number(), 0);
}

TEST_F(OnTwoRanks, ReplaySaysThatWaitingLeavesOutTheHostsTime) {
  const Printed printed = run_script(
      "tutti replay --layers 1 --hidden 64 --ffn 128 --heads 4 --vocab 256 --seq-len 16 --global-batch 2 --gpus 2 "
      "--compute wait --cluster h100 --steps 1 2>&1");
  EXPECT_EQ(printed.status, 0);
  EXPECT_THAT(printed.text, HasSubstr("the prediction includes the framework's own host time"));
}

TEST_F(OnTwoRanks, BenchWritesAFileThatIsReadBack) {
  const Printed printed = run_script("tutti bench all_reduce,alltoall -b 8 -e 1K -f 8 -n 2 -g 2 -d half --format json");
  ASSERT_EQ(printed.status, 0);
  const BenchResult result = read_bench_result(printed.json(), "the output");
  ASSERT_EQ(result.points.size(), 6U);
  EXPECT_EQ(result.points.back().bytes, 512);
  EXPECT_EQ(result.points.back().wrong, 0);
}

TEST_F(OnTwoRanks, BenchFailsBelowTheBandwidthAskedFor) {
  const Printed printed = run_script("NCCL_TESTS_MIN_BW=1e6 tutti bench --sizes 1K -n 2 --ranks 2 2>&1");
  EXPECT_EQ(printed.status, 1);
  EXPECT_THAT(printed.text, HasSubstr("below 90% of"));
}

TEST_F(OnTwoRanks, BenchKeepsItsResultsWhenItIsInterrupted) {
  // The wait doubles until a first row has been measured, however busy the machine.
  Printed printed;
  for (int seconds = 2; printed.text.empty() && seconds <= 32; seconds *= 2) {
    printed = run_script("timeout --preserve-status --foreground -s INT " + std::to_string(seconds) +
                         " tutti bench --sizes 16M -c 0 -w 0 -n 1 -N 1000000 --ranks 2 --format json");
  }
  EXPECT_NE(printed.status, 0);
  const BenchResult result = read_bench_result(printed.json(), "the output");
  EXPECT_FALSE(result.points.empty());
  EXPECT_FALSE(result.error.empty());
}

TEST_F(OnTwoRanks, AResultFileThatCannotBeWrittenIsRefusedBeforeTheRun) {
  for (const std::string flag : {"--output", "--html"}) {
    const Printed printed = run_script("timeout 60 tutti bench -N 1000000000 --ranks 2 " + flag + " /dev/null/b 2>&1");
    EXPECT_EQ(printed.status, 2);
    EXPECT_THAT(printed.text, HasSubstr("/dev/null/b: cannot be written"));
  }
}

TEST_F(OnTwoRanks, BenchSaysWhatHasNoExpectedTime) {
  const Printed printed = run_script("tutti bench incast,broadcast --sizes 8 -n 1 --ranks 2 --cluster h100 2>&1");
  EXPECT_EQ(printed.status, 0);
  EXPECT_THAT(printed.text, HasSubstr("no expected time for incast"));
  EXPECT_THAT(printed.text, testing::Not(HasSubstr("no expected time for broadcast")));
}

TEST_F(OnTwoRanks, DiagnoseNoticesThatACpuIsNoH100) {
  const Printed printed =
      run_script("tutti diagnose --ranks 2 --cluster h100 --passes 1 --tolerance 0.99 --format json");
  EXPECT_EQ(printed.status, 1);
  const Value result = printed.json();
  EXPECT_EQ(result.at("findings").as_array().at(0).at("culprit"), Value("everything"));
  EXPECT_EQ(result.at("suspects"), Value(Value::Array{}));
}

}  // namespace
}  // namespace tutti
