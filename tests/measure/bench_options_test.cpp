#include <gtest/gtest.h>

#include <cstdlib>

#include "api/bench.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

BenchPlan plan_for(const Options& options) {
  Warnings warnings;
  return api::read_bench(options, warnings).plan;
}

std::vector<Count> sizes_for(const Options& options) { return plan_for(options).sizes_bytes; }

TEST(BenchOptions, StepsThroughSizes) {
  EXPECT_THAT(sizes_for({{"min_bytes", "1K"}, {"max_bytes", "5K"}}), ElementsAre(1024, 2048, 4096));
  EXPECT_THAT(sizes_for({{"min_bytes", "0"}, {"max_bytes", "9"}, {"step_factor", "3"}}), ElementsAre(0, 1, 3, 9));
  EXPECT_THAT(sizes_for({{"max_bytes", "30"}, {"step_bytes", "10"}}), ElementsAre(8, 18, 28));
  EXPECT_THAT(sizes_for({{"min_bytes", "1G"}}), ElementsAre(1 << 30));
  EXPECT_THAT(sizes_for({{"sizes", "4, 1M"}}), ElementsAre(4, 1 << 20));
}

TEST(BenchOptions, RefusesWhatIsWrongOrWouldDoNothing) {
  const std::pair<Options, std::string> cases[] = {
      {{{"op", "all_redcue"}}, "did you mean all_reduce?"},
      {{{"min_bytes", "2K"}, {"max_bytes", "1K"}}, "above the last size"},
      {{{"step_bytes", "1"}}, "more than 100000 sizes"},
      {{{"sizes", "8,-1"}}, "must list sizes"},
      {{{"bits", "3"}}, "32, 16, 8, 4 or 2"},
      {{{"op", "broadcast"}, {"bits", "8"}}, "is for all_reduce"},
      {{{"weights", "1,2"}}, "is for all_gather_v"},
      {{{"window", "4"}}, "is for pt2pt"},
      {{{"matmul", "64"}}, "needs matmul"},
      {{{"op", "matmul"}, {"dtype", "bf16"}}, "--matmul-dtype"},
      {{{"op", "pairwise"}, {"src_ranks", "0,1"}, {"dst_ranks", "2"}}, "each source needs a destination"},
      {{{"op", "pt2pt"}, {"format", "nccl-tests"}}, "are for plain collectives"},
  };
  for (const auto& bad : cases) EXPECT_REFUSED(plan_for(bad.first), bad.second);
}

TEST(BenchOptions, FollowsTheConventionsOfNcclTests) {
  Warnings warnings;
  ::setenv("NCCL_TESTS_SPLIT", "DIV 8", 1);
  const api::BenchRequest request = api::read_bench({{"ngpus", "4"}, {"nthreads", "2"}}, warnings);
  ::unsetenv("NCCL_TESTS_SPLIT");
  EXPECT_EQ(request.running.ranks.value_or(0), 8);
  EXPECT_EQ(request.plan.split.rule, GroupSplit::Rule::quotient);
  EXPECT_EQ(request.plan.split.operand, 8);
}

TEST(BenchOptions, NeverRunsOnFewerDevicesThanNcclTestsWould) {
  Warnings warnings;
  EXPECT_EQ(api::read_bench({{"ngpus", "1"}, {"transport", "nccl"}}, warnings).running.ranks.value_or(0), 1);
  ::setenv("OMPI_COMM_WORLD_RANK", "0", 1);
  ::setenv("OMPI_COMM_WORLD_SIZE", "8", 1);
  EXPECT_REFUSED(api::read_bench({{"ngpus", "8"}}, warnings), "have mpirun start 64 ranks and not 8");
  EXPECT_THAT(warnings.messages(), IsEmpty());
  EXPECT_FALSE(api::read_bench({{"ngpus", "1"}}, warnings).running.ranks);
  ::unsetenv("OMPI_COMM_WORLD_RANK");
  ::unsetenv("OMPI_COMM_WORLD_SIZE");
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("add --transport nccl")));
}

TEST(BenchOptions, WarnsOfFlagsThatTheOperationDoesNotUse) {
  const auto warnings_for = [](const Options& options) {
    Warnings warnings;
    api::read_bench(options, warnings);
    return warnings.messages();
  };
  const std::pair<Options, std::string> cases[] = {
      {{{"op", "all_gather"}, {"reduction", "max"}}, "--reduction has no effect on all_gather"},
      {{{"root", "1"}}, "--root has no effect on all_reduce"},
      {{{"op", "barrier"}, {"sizes", "1K"}}, "--sizes has no effect on barrier"},
      {{{"beside", "all_reduce"}, {"reduction", "max"}}, "beside always sums"},
      {{{"op", "reduce"}, {"beside", "broadcast"}, {"root", "1"}}, "beside always has root 0"},
      {{{"bits", "8"}, {"blocking", "0"}}, "--blocking 0 has no effect"},
  };
  for (const auto& [options, words] : cases) EXPECT_THAT(warnings_for(options), ElementsAre(HasSubstr(words)));
  EXPECT_THAT(warnings_for({{"op", "barrier,reduce"}, {"reduction", "max"}, {"root", "1"}, {"sizes", "8"}}), IsEmpty());
}

}  // namespace
}  // namespace tutti
