#include "jobs.hpp"
#include "workload/check.hpp"

namespace tutti {
namespace {

void expect_recordings_match(std::string_view prefix) {
  const std::vector<std::string> names = recordings_named(prefix);
  ASSERT_FALSE(names.empty());
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    const Workload workload = workload_of(recorded_job(name));
    EXPECT_EQ(difference_from_recording(workload, name, Phase::init), "");
    EXPECT_EQ(difference_from_recording(workload, name, Phase::step), "");
    EXPECT_EQ(find_fault(workload), std::nullopt);
  }
}

TEST(TorchRecordings, Ddp) { expect_recordings_match("ddp"); }
TEST(TorchRecordings, Fsdp2) { expect_recordings_match("fsdp2"); }
TEST(TorchRecordings, DeepSpeed) { expect_recordings_match("zero"); }

TEST(TorchRecordings, AnotherPrefetchSizeIsNoticed) {
  const std::string name = "zero3-llama-w4-reuse-mid";
  Job job = recorded_job(name);
  job.settings.set("stage3_prefetch_bucket_size", "3000");
  EXPECT_NE(difference_from_recording(workload_of(job), name, Phase::step), "");
}

}  // namespace
}  // namespace tutti
