#include <gtest/gtest.h>

#include "inputs/job_export.hpp"
#include "predict/predict.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"

namespace tutti {
namespace {

Job pipelined_job(std::string_view more) {
  return job_from(
      fmt::format("layers=30 hidden=4096 heads=32 ffn=16384 vocab=1024 seq_len=2048 pp=4 micro_batches=16 {}", more));
}

TEST(MegatronSchedules, AScriptKeepsItsForksSchedule) {
  for (const std::string_view flags : {"schedule=zb-h1", "schedule=zb-h2", "schedule=zbv",
                                       "schedule=dualpipev layers=32 experts=4 top_k=2 dp=2 ep=2 ep_overlap=true"}) {
    const Job job = pipelined_job(flags);
    Warnings warnings;
    const std::string script = export_job(job, "megatron", warnings);
    EXPECT_THAT(warnings.messages(), ::testing::Contains(::testing::HasSubstr("Megatron itself has no --schedule")));
    const Job again = load_job(JobSource("run.sh", script).beneath({}, warnings), warnings);
    EXPECT_EQ(again.layout, job.layout) << script;
    EXPECT_EQ(again.ep_overlap, job.ep_overlap);
  }
  Warnings warnings;
  EXPECT_REFUSED(export_job(pipelined_job("schedule=dualpipev"), "megatron", warnings),
                 "cannot split the layers as 3,4");
}

// With equal stages 1F1B idles for 3 micro-batches of 16, ZB-H1 for about a third of that, and the others hardly at
// all.
TEST(MegatronSchedules, ASplitBackwardShrinksThePredictedBubble) {
  const auto step = [](std::string_view flags) {
    const Workload workload = workload_of(pipelined_job(fmt::format("layers=32 {}", flags)));
    EXPECT_EQ(find_fault(workload), std::nullopt) << flags;
    return predict(workload, *find_cluster_preset("h100"));
  };
  const Prediction plain = step("");
  const double microbatch_s = (step("micro_batches=17").step_time_s - plain.step_time_s);
  const auto saved = [&](std::string_view flags) {
    return (plain.step_time_s - step(flags).step_time_s) / microbatch_s;
  };
  EXPECT_NEAR(saved("schedule=zb-h1"), 2, 0.3);
  EXPECT_NEAR(saved("schedule=zb-h2"), 3, 0.5);
  EXPECT_NEAR(saved("schedule=zbv"), 3, 0.5);
  EXPECT_GT(step("schedule=zb-h2").peak_memory_gib, step("schedule=zb-h1").peak_memory_gib);
}

}  // namespace
}  // namespace tutti
