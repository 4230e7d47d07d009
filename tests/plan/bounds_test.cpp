#include "plan/bounds.hpp"

#include <gtest/gtest.h>

#include "predict/predict.hpp"
#include "support/random_jobs.hpp"

namespace tutti {
namespace {

TEST(Bounds, NeverExceedThePredictionAndAreNotTrivial) {
  const Cluster cluster = cluster_from("cluster=h100 gpus_per_node=4 nvlink_domain=4");
  for (const Framework* framework : all_frameworks()) {
    double nearest_time = 0;
    double nearest_memory = 0;
    for_random_jobs(*framework, {.cases = framework->abilities.pp ? 200 : 100, .seed = 6}, [&](const Job& job) {
      const Workload workload = workload_of(job);
      const Prediction prediction = predict(workload, cluster);
      const Implementation implementation = framework->implement(job);
      const Parallelization parts = framework->parallelize(job, implementation.tree);
      const Bounds bounds = lower_bounds(
          parts, LayerCosts(job, implementation, parts.pipeline.checkpointing, costs_for(workload, cluster)));
      const Count peak_bytes = std::ranges::max(memory_peaks(workload), {}, &MemoryPeak::bytes).bytes;
      RC_ASSERT(bounds.step_time_s <= prediction.step_time_s);
      RC_ASSERT(bounds.memory_bytes <= peak_bytes);
      RC_ASSERT(bounds.mean_memory_bytes <= bounds.memory_bytes);
      RC_ASSERT(bounds.step_time_s > 0.0);
      RC_ASSERT(bounds.mean_memory_bytes > 0);
      nearest_time = std::max(nearest_time, bounds.step_time_s / prediction.step_time_s);
      nearest_memory =
          std::max(nearest_memory, static_cast<double>(bounds.memory_bytes) / static_cast<double>(peak_bytes));
    });
    EXPECT_GT(nearest_time, 0.5) << framework->name;
    EXPECT_GT(nearest_memory, 0.5) << framework->name;
  }
}

// On jobs of a real size the bounds are near enough to prune by.
TEST(Bounds, AreNearThePredictionOfLargeJobs) {
  const Cluster cluster = cluster_from("cluster=h100");
  for (const Framework* framework : all_frameworks()) {
    const Job job = job_from(
        fmt::format("model=llama-3-8b seq_len=8192 micro_batches=8 dp=8 framework={} zero_stage={} pp={}",
                    framework->name, framework->abilities.zero_stages.back(), framework->abilities.pp ? 2 : 1));
    const Workload workload = workload_of(job);
    const Prediction prediction = predict(workload, cluster);
    const Implementation implementation = framework->implement(job);
    const Bounds bounds = lower_bounds(framework->parallelize(job, implementation.tree),
                                       LayerCosts(job, implementation, {}, costs_for(workload, cluster)));
    EXPECT_GT(bounds.step_time_s, 0.75 * prediction.step_time_s) << framework->name;
    EXPECT_GT(static_cast<double>(bounds.memory_bytes), 0.7 * prediction.peak_memory_gib * 0x1p30) << framework->name;
  }
}

}  // namespace
}  // namespace tutti
