#include "measure/kernel_runner.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "base/numbers.hpp"
#include "measure/profile.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

// Counts the work that it is given, and does none. Its memory is never touched.
class CountingDevice : public Device {
 public:
  double flops = 0;
  Count passed_bytes = 0;
  Count taken_bytes = 0;
  Count bags = 0;
  Count looked_up_rows = 0;
  std::set<const void*> tables;
  std::set<const void*> passed_places;
  std::set<const void*> factor_places;

  std::string name() const override { return "counting"; }
  bool is_host() const override { return false; }
  Count available_bytes() const override { return 1024 * mib; }
  void upload(void*, const void*, Count) override {}
  void download(void*, const void*, Count) override {}
  void copy(void*, const void*, Count, Stream) override {}
  void fill(void*, std::uint8_t, Count, Stream) override {}
  void write_check_data(const CheckData&) override {}
  Count count_wrong(std::span<const CheckData>) override { return 0; }
  Stream make_stream() override { return {}; }
  std::unique_ptr<Event> make_event() override { return nullptr; }
  Stream compute_stream() const override { return {}; }
  void synchronize(Stream) override {}
  DType matmul_dtype(DType) override { return DType::fp32; }
  void matmul(const Matmul& shape, const void* a, const void*, void*, Stream) override {
    factor_places.insert(a);
    flops += 2 * static_cast<double>(shape.batch * shape.m * shape.n * shape.k);
  }
  void embedding_lookup(const EmbeddingLookup& shape, const float* table, const std::int64_t*, float*,
                        Stream) override {
    tables.insert(table);
    bags += shape.bags;
    looked_up_rows += shape.bags * shape.rows_per_bag;
  }
  void elementwise(void* memory, Count bytes, Stream) override {
    passed_bytes += 2 * bytes;
    passed_places.insert(memory);
  }
  void delay(double, Stream) override {}

 protected:
  std::byte* raw_allocate(Count bytes) override {
    taken_bytes += bytes;
    return static_cast<std::byte*>(std::malloc(bytes));
  }
  void raw_free(std::byte* memory) noexcept override { std::free(memory); }
};

TEST(KernelRunner, DoesAllTheWorkInBoundedMemory) {
  const Attention forward{.heads = 100, .queries = 4096, .keys = 4096, .qk_dim = 128, .v_dim = 128};
  Attention backward = forward;
  backward.backward = true;
  const std::vector<Kernel> kernels{forward, backward, OptimizerKernel{6000 * mib, 3}};
  CountingDevice device;
  KernelRunner runner(device, kernels);
  EXPECT_LE(device.taken_bytes, 512 * mib);
  EXPECT_THAT(runner.substitutions(), testing::Contains("this device multiplies bf16 matrices in fp32"));

  const double forward_flops = 4.0 * 100 * 4096 * 2048 * 128;
  runner.run(forward);
  EXPECT_EQ(device.flops, forward_flops);
  runner.run(backward);
  EXPECT_EQ(device.flops, 3.5 * forward_flops);
  runner.run(kernels[2]);
  EXPECT_EQ(device.passed_bytes, 6000 * mib);
}

TEST(KernelRunner, TakesTurnsThroughAsMuchMemoryAsTheJobHolds) {
  // Each reads 2 MiB.
  for (const Kernel& kernel : {Kernel{Matmul{512, 512, 512}}, Kernel{ElementwiseKernel{4 * mib}}}) {
    const auto places = [&](Count tensor_bytes) {
      CountingDevice device;
      KernelRunner runner(device, {&kernel, 1}, tensor_bytes);
      for (int run = 0; run < 200; ++run) runner.run(kernel);
      return device.factor_places.size() + device.passed_places.size();
    };
    EXPECT_EQ(places(0), 1U);
    EXPECT_EQ(places(20 * mib), 5U);
    EXPECT_EQ(places(80'000 * mib), 63U);
  }
}

TEST(KernelRunner, LooksUpEveryIndexInATableOfItsOwn) {
  const std::vector<Kernel> kernels(2, EmbeddingBag{.rows = 1000, .width = 8, .bags = 10, .indices = 47});
  CountingDevice device;
  KernelRunner runner(device, kernels);
  for (const Kernel& kernel : kernels) runner.run(kernel);
  EXPECT_EQ(device.bags, 20);
  EXPECT_EQ(device.looked_up_rows, 94);
  EXPECT_EQ(device.tables.size(), 2U);
  EXPECT_THAT(runner.substitutions(), testing::IsEmpty());
  EXPECT_THAT(KernelRunner(device, std::vector<Kernel>{EmbeddingBag{512 * mib, 1, 1, 1}}).substitutions(),
              testing::ElementsAre(testing::HasSubstr("keep 25.0% of their rows")));
}

TEST(KernelRunner, RefusesAGemmThatDoesNotFit) {
  CountingDevice device;
  EXPECT_REFUSED(KernelRunner(device, std::vector<Kernel>{Matmul{65536, 65536, 8}}), "the largest kernel");
  EXPECT_EQ(device.taken_bytes, 0);
}

TEST(Profile, HoldsAKernelsWholeTime) {
  const DeviceProfile profile = time_kernels(*open_cpu(), std::vector<Kernel>{MeasuredTime{0.002}}, 0.05);
  ASSERT_EQ(profile.size(), 1U);
  EXPECT_GE(profile[0].second, 0.002);
}

}  // namespace
}  // namespace tutti
