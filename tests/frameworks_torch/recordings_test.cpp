#include "jobs.hpp"

namespace tutti {
namespace {

TEST(TorchRecordings, Ddp) { expect_recordings_match("ddp"); }
TEST(TorchRecordings, Fsdp2) { expect_recordings_match("fsdp2"); }
TEST(TorchRecordings, DeepSpeed) { expect_recordings_match("zero"); }

TEST(TorchRecordings, AnotherPrefetchSizeIsNoticed) {
  const std::string name = "zero3-llama-w4-reuse-mid";
  const Job job = recorded_job(name, "--set stage3_prefetch_bucket_size=3000");
  EXPECT_NE(difference_from_recording(workload_of(job), name, Phase::step), "");
}

}  // namespace
}  // namespace tutti
