#include "plan/search.hpp"

#include <gmock/gmock.h>

#include "frameworks/framework.hpp"
#include "plan/advice.hpp"
#include "plan/stage_split.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"

namespace tutti {
namespace {

Plan plan_of(const std::string& text, const SearchSettings& settings = {}) {
  const Options options = options_from(text);
  Warnings warnings;
  return make_plan(read_search(options, warnings), model_from(options), cluster_from("cluster=h100"), settings,
                   warnings);
}

std::vector<double> step_times(const Plan& plan) {
  std::vector<double> times;
  times.reserve(plan.layouts.size());
  for (const PlannedLayout& layout : plan.layouts) times.push_back(layout.prediction.step_time_s);
  return times;
}

TEST(Search, PruningLosesNothing) {
  for (const std::string job :
       {"model=llama-3-8b layers=8 gpus=16 seq_len=8192 global_batch=16 framework=all max_micro_batch=2 max_cp=2",
        "model=mixtral-8x7b layers=4 gpus=8 seq_len=2048 global_batch=8 micro_batch=1 max_cp=1"}) {
    const Plan pruned = plan_of(job);
    ASSERT_EQ(pruned.layouts.size(), 10U);
    EXPECT_EQ(step_times(pruned), step_times(plan_of(job, {.exhaustive = true}))) << job;
  }
}

TEST(Search, AccountsForEveryLayoutAndHoldsWhatIsGiven) {
  const Plan plan = plan_of("model=llama-3-8b gpus=16 seq_len=4096 global_batch=24 tp=2 recompute=full");
  Count counted = std::ssize(plan.layouts) + plan.outranked;
  for (const RejectionCount& rejected : plan.rejections) counted += rejected.layouts;
  EXPECT_EQ(counted, plan.considered);
  const std::vector<double> times = step_times(plan);
  EXPECT_TRUE(std::is_sorted(times.begin(), times.end()));
  for (const PlannedLayout& layout : plan.layouts) {
    const Prediction again = predict(workload_of(layout.job), cluster_from("cluster=h100"));
    EXPECT_EQ(layout.prediction.step_time_s, again.step_time_s);
    EXPECT_EQ(layout.prediction.stages.back().time.exposed_s, again.stages.back().time.exposed_s);
    EXPECT_EQ(layout.job.layout.tp, 2);
    EXPECT_EQ(layout.job.layout.gpus(), 16);
    EXPECT_EQ(layout.job.recompute, Recompute::full);
  }
}

TEST(Search, KeepsBatchesWithinTheRangeOfTokens) {
  const Plan plan = plan_of("model=llama-3-8b gpus=24 seq_len=4096 batch_tokens=1M,2M,500000 pp=1 cp=1 recompute=none",
                            {.top = 1000});
  ASSERT_FALSE(plan.layouts.empty());
  for (const PlannedLayout& layout : plan.layouts) {
    EXPECT_GE(layout.job.global_batch * 4096, 1'000'000);
    EXPECT_LE(layout.job.global_batch * 4096, 2'000'000);
  }
}

TEST(Search, WhenNothingFitsSaysWhatCameNearestAndWhatHelps) {
  const std::string job = "model=llama-3-70b gpus=16 seq_len=2048 global_batch=16 zero_stage=0 pp=1 cp=1";
  const Plan plan = plan_of(job);
  ASSERT_TRUE(plan.layouts.empty());
  EXPECT_EQ(plan.nearest->job.layout.tp, 8);
  const Options options =
      options_from("model=llama-3-8b gpus=8 seq_len=2048 global_batch=8 zero_stage=0 tp=1 pp=1 cp=1");
  Warnings warnings;
  std::vector<std::string> changes;
  for (const Advice& each :
       what_would_help(read_search(options, warnings), model_from(options), cluster_from("cluster=h100")))
    changes.push_back(each.change);
  EXPECT_THAT(changes, ::testing::IsSupersetOf({"leaving --tp to the search", "leaving --zero-stage to the search"}));
}

TEST(Search, MovesLayersOffStagesThatOverflow) {
  const Plan plan =
      plan_of("model=llama-3-8b gpus=4 pp=4 vpp=1 seq_len=8192 global_batch=16 micro_batch=1 recompute=none");
  ASSERT_FALSE(plan.layouts.empty());
  EXPECT_LT(plan.layouts.front().job.layout.stage_layers.at(0), 8);
}

TEST(Search, AnImpossibleHeldDegreeIsBadInput) {
  EXPECT_REFUSED(plan_of("model=llama-3-8b gpus=24 seq_len=4096 global_batch=24 tp=3"), "nearest valid: --tp 2 or 4");
}

TEST(StageSplit, IsTheBestOfAllSplits) {
  const Cluster cluster = cluster_from("cluster=h100");
  const Job job = job_from("model=llama-3-8b layers=9 vocab=400000 seq_len=4096 pp=3 micro_batches=16");
  const Implementation implementation = megatron_framework().implement(job);
  const LayerCosts layers(job, implementation, {}, CostModel(cluster, job.framework, 3));
  const auto slowest_s = [&](const std::vector<Count>& split) {
    double most_s = 0;
    for (const LayerCost& chunk : layers.of_chunks(with_end_layers(split, layers.tree()))) {
      most_s = std::max(most_s, chunk.time_s);
    }
    return most_s;
  };
  const double found_s = slowest_s(best_split(job, cluster));
  EXPECT_LT(found_s, slowest_s({3, 3, 3}));
  for (Count first = 0; first < 9; ++first) {
    for (Count second = 1; first + second <= 9; ++second)
      EXPECT_LE(found_s, slowest_s({first, second, 9 - first - second}) * (1 + 1e-9));
  }
}

TEST(StageSplit, MovesLayersOffAStageThatOverflows) {
  const Cluster cluster = cluster_from("cluster=h100");
  Job job = job_from("model=llama-3-8b seq_len=8192 pp=4 micro_batches=16");
  ASSERT_FALSE(predict(workload_of(job), cluster).fits);
  job.layout.stage_layers = best_split(job, cluster);
  EXPECT_TRUE(predict(workload_of(job), cluster).fits);
}

}  // namespace
}  // namespace tutti
