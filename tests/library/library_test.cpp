// The shared library as another program sees it: through the public headers alone.

#include <array>

#include "support/errors.hpp"
#include "tutti/reduce/reducer.hpp"
#include "tutti/tutti.hpp"

namespace tutti {
namespace {

class OneRank final : public Network {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void post(std::span<const Message> /*sends*/, std::span<const Message> /*receives*/) override {}
  void wait() override {}
};

TEST(SharedLibrary, AnswersTheCommands) {
  const Value job = Value::object({{"model", "gpt2"}, {"gpus", 2}, {"seq_len", 64}, {"global_batch", 2}});
  EXPECT_TRUE(workload(job).data.is_object());
  const Value on_a_cluster = Value(job).set("cluster", "h100");
  EXPECT_TRUE(predict(on_a_cluster).data.at("fits").as_bool());
  EXPECT_FALSE(plan(on_a_cluster).data.at("layouts").as_array().empty());
  EXPECT_EQ(find_dtype(name_of(DType::bf16)), DType::bf16);
}

TEST(SharedLibrary, TakesLayerTypesAsAJobFileHasThem) {
  Value job = Value::object({{"hidden", 64}, {"heads", 4}, {"seq_len", 64}, {"cluster", "h100"}});
  const Value blocks = Value::Array{"attention", Value::object({{"kind", "mlp"}, {"ffn", 96}})};
  const Value listed = predict(job.set("layer_types", Value::object({{"a", blocks}}))).data;
  EXPECT_TRUE(listed == predict(job.set("layer_types", "a: attention + mlp ffn=96")).data);
}

TEST(SharedLibrary, ItsErrorsAreCaughtByTheirKind) {
  EXPECT_REFUSED(predict(Value::object({{"modle", "gpt2"}})), "did you mean model?");
  EXPECT_THROW(name_pattern("("), Error);
}

TEST(SharedLibrary, Reduces) {
  Reducer reducer(std::make_unique<OneRank>());
  const ReducePlan rounding({{"weight", DType::fp32, {2}}}, {.wire = DType::bf16});
  std::array values{257.0F, 3.0F};
  reducer.run(rounding, std::array{TensorData{values.data()}});
  EXPECT_THAT(values, testing::ElementsAre(256.0F, 3.0F));

  values[1] = 513.0F;
  Reduction reduction = reducer.start(rounding);
  reduction.ready(0, {values.data()});
  reduction.wait();
  EXPECT_EQ(values[1], 512.0F);
}

}  // namespace
}  // namespace tutti
