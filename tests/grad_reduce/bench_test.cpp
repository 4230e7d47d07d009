#include <gmock/gmock.h>

#include <sstream>

#include "measure/grad_reduce.hpp"
#include "report/grad_reduce_report.hpp"
#include "support/threads.hpp"

namespace tutti {
namespace {

Model tiny_llama() {
  return make_model({{"layers", "2"}, {"hidden", "16"}, {"ffn", "48"}, {"heads", "2"}, {"vocab", "100"}});
}

GradReduceResult bench_on_threads(const ThreadWorld& world, DType wire, bool shared_memory) {
  const GradReduceBench bench{.tensors = gradient_specs(tiny_llama(), DType::fp32),
                              .wire = wire,
                              .bucket_bytes = {1, 0, 1 << 30},
                              .shared_memory = shared_memory,
                              .warmups = 0,
                              .iterations = 1};
  GradReduceResult result;
  run_on_threads(world, [&](Transport& transport) {
    Warnings warnings;
    const GradReduceResult own =
        bench_grad_reduce(transport, bench, warnings, [](const GradReduceResult&, std::string_view) {});
    if (transport.rank() == 0) result = own;
  });
  return result;
}

TEST(GradReduceBench, ReducesEachOfAModelsTensors) {
  const GradReduceResult result = bench_on_threads({.ranks = 3}, DType::bf16, true);
  ASSERT_EQ(result.reducer.size(), 3);
  EXPECT_EQ(result.reducer[2].bucket_bytes, 1 << 30);
  EXPECT_EQ(result.reducer[2].seconds.median, result.reducer[1].seconds.median) << "the same buckets are timed once";
  EXPECT_EQ(result.reducer[0].buckets, 3 + 2 * 9);
  EXPECT_EQ(result.reducer[1].buckets, 1);
  EXPECT_EQ(result.baseline.wrong + result.reducer[0].wrong + result.reducer[1].wrong, 0);
}

TEST(GradReduceBench, CountsWhatTheFabricCorrupts) {
  const auto corrupt = [](int, const Call& call) {
    if (call.out != nullptr && call.elems > 1000) *static_cast<float*>(call.out) += 100;
  };
  const GradReduceResult result = bench_on_threads({.ranks = 2, .after = corrupt}, DType::fp32, false);
  EXPECT_GT(result.baseline.wrong, 0);
  EXPECT_GT(result.reducer[1].wrong, 0);
}

TEST(GradReduceBench, ARunThatEndsEarlyHasItsRowsAndNoRecommendation) {
  const GradReduceBench bench{.tensors = gradient_specs(tiny_llama(), DType::fp32), .bucket_bytes = {0}};
  GradReduceResult kept;
  run_on_threads({.ranks = 1}, [&](Transport& transport) {
    Warnings warnings;
    bench_grad_reduce(transport, bench, warnings,
                      [&](const GradReduceResult& so_far, std::string_view) { kept = so_far; });
  });
  kept.error = "rank 1 died";
  const Report report = report_of(kept);
  const Value& data = report.data;
  ASSERT_EQ(data.at("results").as_array().size(), 1);
  EXPECT_GT(data.at("results").as_array()[0].at("time_us").as_number(), 0);
  EXPECT_TRUE(data.at("recommended_bucket_bytes").is_null());
  std::ostringstream table;
  report.writer("table")(table);
  EXPECT_THAT(table.str(), testing::EndsWith("Incomplete: rank 1 died\n"));
}

TEST(GradReduceBench, RecommendsTheSmallestCapNearTheFastest) {
  const auto timing = [](Count cap, double seconds) { return GradReduceTiming{cap, 1, {.median = seconds}}; };
  EXPECT_EQ(recommended_bucket_bytes({.reducer = {timing(0, 1), timing(64, 1.01), timing(16, 1.04), timing(4, 1.2)}}),
            16);
  EXPECT_EQ(recommended_bucket_bytes({.reducer = {timing(64, 2), timing(0, 1)}}), 0);
}

}  // namespace
}  // namespace tutti
