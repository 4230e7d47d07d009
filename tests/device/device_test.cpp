#include "device/device.hpp"

#include <cstdlib>

#include "device/host_memory.hpp"
#include "device/module.hpp"
#include "device/named_blas.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using testing::ElementsAre;

class EachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device = GetParam() == "cpu" ? open_cpu() : open_cuda();
    } catch (const UnavailableError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  template <typename Item>
  Buffer holding(std::initializer_list<Item> items) {
    Buffer buffer = device->allocate(items.size() * sizeof(Item), "a test");
    device->upload(buffer.data(), items.begin(), buffer.bytes());
    return buffer;
  }

  std::vector<float> floats_in(const Buffer& buffer) {
    std::vector<float> values(buffer.bytes() / sizeof(float));
    device->download(values.data(), buffer.data(), buffer.bytes());
    return values;
  }

  std::unique_ptr<Device> device;
};

INSTANTIATE_TEST_SUITE_P(, EachDevice, testing::Values("cpu", "cuda"), [](const auto& each) { return each.param; });

TEST_P(EachDevice, MultipliesRowMajorBatches) {
  if (GetParam() == "cpu" && find_module("openblas").empty()) GTEST_SKIP() << "built without OpenBLAS";
  const Buffer a = holding<float>({1, 2, 3, 4, 5, 6});
  const Buffer b = holding<float>({1, 2, 3, 4, 5, 6, 1, 0, 0, 1, 1, 1});
  const Buffer c = device->allocate(16, "a test");
  device->matmul({.m = 1, .n = 2, .k = 3, .batch = 2, .dtype = DType::fp32}, a.data(), b.data(), c.data());
  EXPECT_THAT(floats_in(c), ElementsAre(22, 28, 10, 11));
  EXPECT_REFUSED(device->matmul({1, 1, 1, 1, DType::fp8}, a.data(), b.data(), c.data()), "cannot multiply in fp8");
}

TEST_P(EachDevice, SumsEmbeddingBags) {
  const Buffer table = holding<float>({1, 2, 10, 20, 100, 200});
  const Buffer indices = holding<std::int64_t>({2, 0, 1, 1});
  const Buffer out = holding<float>({7, 7, 7, 7});
  device->embedding_lookup({.rows = 3, .width = 2, .bags = 2, .rows_per_bag = 2},
                           reinterpret_cast<float*>(table.data()), reinterpret_cast<std::int64_t*>(indices.data()),
                           reinterpret_cast<float*>(out.data()));
  device->elementwise(out.data() + 1, 14);
  EXPECT_THAT(floats_in(out), ElementsAre(101, 202, 20, 40));
}

TEST_P(EachDevice, ADelayLastsAtLeastItsTime) {
  const auto start = device->make_event();
  const auto end = device->make_event();
  start->record();
  device->delay(0.01);
  end->record();
  device->synchronize();
  EXPECT_GE(end->seconds_since(*start), 0.0099);
}

TEST_P(EachDevice, RefusesWhatWillNotFitBeforeTakingIt) {
  EXPECT_REFUSED(device->allocate(Count{1} << 50, "the buffer"), "the buffer would take 1.00 PiB");
  EXPECT_REFUSED(device->allocate(-1, "the buffer"), "the buffer");
  EXPECT_THAT(floats_in(device->allocate(8, "a test")), ElementsAre(0, 0));
}

TEST(Cpu, CountsWhatIsAllocatedAndFreed) {
  const auto cpu = open_cpu();
  const Count room = cpu->available_bytes();
  Buffer buffer = cpu->allocate(1000, "a test");
  EXPECT_EQ(cpu->available_bytes(), room - 1000);
  buffer = {};
  EXPECT_EQ(cpu->available_bytes(), room);
}

TEST(NamedBlas, MultipliesRowMajorBatches) {
  // The module brings OpenBLAS's Fortran names with it.
  if (find_module("openblas").empty()) GTEST_SKIP() << "built without OpenBLAS";
  const std::vector<float> a{1, 2, 3, 4, 5, 6};
  const std::vector<float> b{1, 2, 3, 4, 5, 6, 1, 0, 0, 1, 1, 1};
  std::vector<float> c(4);
  open_named_blas(find_module("openblas"))
      ->multiply({.m = 1, .n = 2, .k = 3, .batch = 2, .dtype = DType::fp32}, a.data(), b.data(), c.data(), {});
  EXPECT_THAT(c, ElementsAre(22, 28, 10, 11));
}

TEST(NamedBlas, RefusesALibraryThatIsMissingOrNoBlas) {
  for (const std::string library : {"/absent.so", "libm.so.6"}) {
    EXPECT_THAT([&] { open_named_blas(library); },
                testing::ThrowsMessage<UnavailableError>(testing::HasSubstr("TUTTI_BLAS=" + library)));
  }
}

TEST(HostMemory, KeepsWithinTheLimitOfAnAncestorControlGroup) {
  const Scratch root;
  root.file("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\n");
  root.file("proc/self/cgroup", "0::/\n");
  EXPECT_EQ(free_host_bytes(root.path()), 102'400);
  root.file("proc/self/cgroup", "0::/job/step\n");
  root.file("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.file("sys/fs/cgroup/job/memory.max", "5000\n");
  root.file("sys/fs/cgroup/job/memory.current", "3000\n");
  root.file("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 1000\n");
  EXPECT_EQ(free_host_bytes(root.path()), 3000);
}

TEST(Module, AMissingOneSaysWhatToInstall) {
  EXPECT_THAT([] { module_symbol("absent", "entry", "its library"); },
              testing::ThrowsMessage<UnavailableError>(testing::HasSubstr("install its library")));
}

}  // namespace
}  // namespace tutti
