#include "jobs.hpp"

namespace tutti {
namespace {

TEST(TorchRecordings, Ddp) { expect_recordings_match("ddp"); }
TEST(TorchRecordings, Fsdp2) { expect_recordings_match("fsdp2"); }
TEST(TorchRecordings, Fsdp1) { expect_recordings_match("fsdp1"); }
TEST(TorchRecordings, DeepSpeed) { expect_recordings_match("zero"); }
TEST(TorchRecordings, Ulysses) { expect_recordings_match("ulysses"); }
TEST(TorchRecordings, Mics) { expect_recordings_match("mics"); }
TEST(TorchRecordings, OffloadAndHpz) { expect_recordings_match("offload"); }
TEST(TorchRecordings, Lora) { expect_recordings_match("lora"); }
TEST(TorchRecordings, FrozenLayers) { expect_recordings_match("frozen"); }

TEST(TorchRecordings, AnotherPrefetchSizeIsNoticed) {
  const std::string name = "zero3-llama-w4-reuse-mid";
  const Job job = recorded_job(name, "--set stage3_prefetch_bucket_size=3000");
  EXPECT_NE(difference_from_recording(workload_of(job), name, Phase::step), "");
}

}  // namespace
}  // namespace tutti
