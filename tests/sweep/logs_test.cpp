#include <gmock/gmock.h>

#include "logs/training_log.hpp"
#include "support/scratch.hpp"
#include "sweep/failure.hpp"
#include "sweep/slurm.hpp"

namespace tutti::sweep {
namespace {

std::string megatron_progress(int step, const std::string& ms, int skipped = 0) {
  return " [2025-01-01 00:00:00] iteration " + std::to_string(step) +
         "/  100 | consumed samples: 256 | elapsed time per iteration (ms): " + ms +
         " | global batch size:   128 | number of skipped iterations: " + std::to_string(skipped) + " |\n";
}

TEST(TrainingLog, ReadsBothOfNanotronsKeysInAnyOrderWithSuffixes) {
  const TrainingLog log = parse_training_log(
      "[default0]:07/01/2024 [INFO|DP=0|PP=0|TP=0|a]: iteration: 1 / 20 | consumed_tokens: 4.19B | "
      "elapsed_time_per_iteration_ms: 12.5K | tokens_per_sec: 336K | tokens_per_sec_per_gpu: 5.25K | lr: 1e-05\r\n"
      "[INFO|DP=0|PP=0|TP=0]: iteration: 2 / 20 | tokens_per_sec: 1.5M | time_per_iteration_ms: 272 | eta: 0:10:00\n"
      "[INFO]:  Memory usage: 100.00MiB. Peak allocated 2048.00MiB. Peak reserved: 9000.00MiB\n"
      "[INFO]:  Memory usage: 100.00MiB. Peak allocated: 3072.00MiB Peak reserved: 9000.00MiB\n");
  ASSERT_EQ(log.steps.size(), 2U);
  EXPECT_DOUBLE_EQ(log.steps.at(1).seconds, 12.5);
  EXPECT_DOUBLE_EQ(*log.steps.at(1).tokens, 4.2e6);
  EXPECT_DOUBLE_EQ(*log.steps.at(1).gpus, 64);
  EXPECT_DOUBLE_EQ(log.steps.at(2).seconds, 0.272);
  EXPECT_EQ(log.peak_memory_gib, 3);
}

TEST(TrainingLog, TakesMegatronsFullestRankFromASharedLine) {
  const TrainingLog log = parse_training_log(
      "using world size: 64, data-parallel size: 8\n"
      "[Rank 0] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: 1024.0 | reserved: 9.0 | max "
      "reserved: 99999.0[Rank 1] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: 5120.0 | "
      "reserved: 9.0 | max reserved: 9.0\n" +
      megatron_progress(2, "5630.1"));
  EXPECT_EQ(log.peak_memory_gib, 5);
  EXPECT_DOUBLE_EQ(log.steps.at(2).seconds, 5.6301);
  EXPECT_EQ(log.steps.at(2).sequences, 128);
  EXPECT_EQ(log.steps.at(2).gpus, 64);
}

TEST(TrainingLog, TakesNothingFromCutOrGarbledLines) {
  for (const std::string& text :
       {std::string(" iteration 3/ 100 | elapsed time per iteration (ms): 54"),
        std::string("iteration: 3 / 20 | elapsed_time_per_iteration_ms: 11.5"), megatron_progress(3, "nan"),
        megatron_progress(3, "-5"), megatron_progress(3, "5 iter")})
    EXPECT_TRUE(parse_training_log(text).steps.empty()) << text;
}

TEST(TrainingLog, DropsEveryLineThatCoversAWarmUpOrSkippedStep) {
  const TrainingLog log = parse_training_log(megatron_progress(10, "9000") + megatron_progress(20, "500", 8) +
                                             megatron_progress(30, "1000") + megatron_progress(40, "3000"));
  EXPECT_DOUBLE_EQ(steady_steps(log, 5)->median_s, 2);
  EXPECT_DOUBLE_EQ(steady_steps(log, 21)->median_s, 3);
  EXPECT_EQ(steady_steps(log, 0)->lines, 3);
  EXPECT_TRUE(steady_steps(log, 31)->only_warm_up);
  EXPECT_FALSE(steady_steps({}, 0));
}

TEST(TrainingLog, CountsAResumedRunsWarmUpFromItsFirstLine) {
  const TrainingLog log =
      parse_training_log(megatron_progress(91, "9000") + megatron_progress(92, "8000") + megatron_progress(93, "1000"));
  EXPECT_DOUBLE_EQ(steady_steps(log, 2)->median_s, 1);
  EXPECT_FALSE(steady_steps(log, 2)->only_warm_up);
}

Diagnosis diagnosis_of_text(const std::string& text) {
  const Scratch scratch;
  return diagnosis_of_log(scratch.file("log.txt", text));
}

TEST(FailedLog, PutsMemoryBeforeTheTimeOutsThatFollowFromIt) {
  const std::string watchdog = "[rank1]: Watchdog caught collective operation timeout: WorkNCCL\n";
  const std::string limit = "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2025-01-01 DUE TO TIME LIMIT ***\n";
  EXPECT_EQ(diagnosis_of_text(watchdog + "torch.OutOfMemoryError: CUDA out of memory.\n" + limit).status, Status::oom);
  EXPECT_EQ(diagnosis_of_text(watchdog).status, Status::timeout);
  EXPECT_EQ(diagnosis_of_text(limit).status, Status::timeout);
  EXPECT_EQ(diagnosis_of_text("slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2025 ***\n").status, Status::cancelled);
}

TEST(FailedLog, GivesTheFirstErrorOrElseTheLastLine) {
  const Diagnosis diagnosis = diagnosis_of_text(
      "  distributed_timeout_minutes ... 10\nRuntimeError: CUDA error: an illegal memory access\n"
      "slurmstepd: error: *** STEP 7.0 ON a CANCELLED AT 2025 ***\nChildFailedError: \n");
  EXPECT_EQ(diagnosis.status, Status::failed);
  EXPECT_EQ(diagnosis.reason, "RuntimeError: CUDA error: an illegal memory access");
  EXPECT_EQ(diagnosis_of_text("one\ntwo\x1b\n\nsrun: error: a: task 0: Exited with exit code 1\n").reason, "two ");
}

TEST(TimeLimit, IsReadAsSbatchReadsIt) {
  for (const auto& [text, seconds] :
       {std::pair{"30", 1800}, {"1:30", 90}, {"2:00:01", 7201}, {"1-2", 93600}, {"1-0:30", 88200}, {"1-0:0:5", 86405}})
    EXPECT_EQ(parse_time_limit(text), seconds) << text;
  for (const char* text : {"", "1h", "-1", "1:2:3:4", "1.5", "99999999999999999999"})
    EXPECT_FALSE(parse_time_limit(text)) << text;
}

}  // namespace
}  // namespace tutti::sweep
