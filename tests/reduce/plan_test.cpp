#include "reduce/layout.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

// "a b:fp32 | c:bf16"
std::string buckets_of(const ReducePlan& plan) {
  std::string text;
  for (const ReduceBucket& bucket : PlanLayout::of(plan).buckets) {
    if (!text.empty()) text += " | ";
    for (const std::size_t index : bucket.tensors) text += PlanLayout::of(plan).tensors[index].name + " ";
    text.back() = ':';
    text += name_of(bucket.wire);
  }
  return text;
}

std::vector<TensorSpec> named_tensors(std::initializer_list<const char*> names) {
  std::vector<TensorSpec> tensors;
  for (const char* name : names) tensors.push_back({name, DType::fp32, {2, 5}});
  return tensors;
}

TEST(ReducePlan, TheFirstMatchWinsAndTheLastGroupTakesTheRest) {
  const ReducePlan plan(named_tensors({"l1.bias", "l1.w", "l10.w", "norm", "head"}),
                        {.groups = {{.substrings = {"bias", "norm"}, .wire = DType::fp32},
                                    {.matches = name_pattern("^l1\\.")},
                                    {.substrings = {"no such name"}}},
                         .wire = DType::bf16});
  EXPECT_EQ(buckets_of(plan), "l1.w:bf16 | l1.bias norm:fp32 | l10.w head:bf16");
  EXPECT_TRUE(plan.warnings().empty());
}

TEST(ReducePlan, NeverMixesTypesAndSkipsEmptyTensors) {
  const ReducePlan plan(
      {{"a", DType::bf16, {3}}, {"b", DType::fp32, {}}, {"c", DType::int64, {4, 0}}, {"d", DType::bf16, {1}}}, {});
  EXPECT_EQ(buckets_of(plan), "b:fp32 | a d:bf16");
}

TEST(ReducePlan, CapsBucketsByWireBytes) {
  std::vector<TensorSpec> tensors = named_tensors({"a", "b", "c", "large", "d"});
  tensors[3].shape = {100};
  EXPECT_EQ(buckets_of({tensors, {.wire = DType::fp16, .bucket_bytes = 40}}),
            "a b:fp16 | c:fp16 | large:fp16 | d:fp16");
}

TEST(ReducePlan, WarnsOfEmptyAndDoubtfulGroups) {
  const ReducePlan plan(named_tensors({"layer_1.w", "layer_10.w"}), {.groups = {{{"layer_1"}}, {{"conv"}}, {}}});
  EXPECT_THAT(plan.warnings(),
              ::testing::ElementsAre("group 0: \"layer_1\" also matches names in which more digits follow it",
                                     "group 1 (conv) has no tensors", "group 2 has no tensors"));
}

TEST(ReducePlan, RefusesWhatItCannotReduce) {
  EXPECT_REFUSED(ReducePlan({{"steps", DType::int64, {1}}}, {}), "steps is int64");
  EXPECT_REFUSED(ReducePlan({{"w", DType::fp32, {-1}}}, {}), "negative");
  EXPECT_REFUSED(ReducePlan({}, {.wire = DType::fp8}), "wire type fp8");
  EXPECT_REFUSED(ReducePlan({}, {.bucket_bytes = -1}), "bucket_bytes -1");
  EXPECT_REFUSED(name_pattern("("), "regular expression");
}

}  // namespace
}  // namespace tutti
