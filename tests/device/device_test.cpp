#include "device/device.hpp"

#include <cmath>
#include <cstdlib>

#include "device/check_data.hpp"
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
      ASSERT_THAT(error.what(), testing::Not(testing::HasSubstr("undefined symbol: _ZN5tutti")));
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

// The stretch starts and ends off a word, between bytes that must stay.
TEST_P(EachDevice, MakesAndComparesCheckDataAsTheHostDoes) {
  constexpr Count elems = 1003;
  for (int type = 0; type <= static_cast<int>(DType::boolean); ++type) {
    for (const auto holds : {CheckData::Holds::moved, CheckData::Holds::given, CheckData::Holds::reduced}) {
      const auto dtype = static_cast<DType>(type);
      const auto width = static_cast<int>(bytes_of(dtype));
      SCOPED_TRACE(std::string(name_of(dtype)) + " " + std::to_string(static_cast<int>(holds)));
      const Buffer buffer = device->allocate((elems + 2) * width, "a test");
      CheckData data{buffer.data() + width, elems * width, dtype, width, holds, 7};
      data.numbers = {.members = 5, .givers = 4, .range = 4};
      data.divisor = holds == CheckData::Holds::reduced ? 3 : 1;
      std::vector<std::byte> wanted(buffer.bytes());
      CheckData on_host = data;
      on_host.memory = wanted.data() + width;
      for (Count word = 0; word < on_host.words(); ++word) on_host.write(word);

      device->write_check_data(data);
      std::vector<std::byte> got(wanted.size());
      device->download(got.data(), buffer.data(), buffer.bytes());
      EXPECT_EQ(got, wanted);
      EXPECT_EQ(std::count(got.end() - width, got.end(), std::byte{0}), width);
      EXPECT_EQ(device->count_wrong({&data, 1}), 0);

      for (const Count element : {Count{0}, Count{1}, elems, elems + 1}) got[element * width] ^= std::byte{1};
      device->upload(buffer.data(), got.data(), buffer.bytes());
      EXPECT_EQ(device->count_wrong(std::vector{data, data}), 4);
    }
  }
}

TEST_P(EachDevice, AllowsAnAverageItsTolerance) {
  const Buffer buffer = holding<float>({0.5F, 0.504F, 0.496F, 0.51F, NAN});
  CheckData data{buffer.data(), buffer.bytes(), DType::fp32, 4, CheckData::Holds::reduced};
  data.numbers.range = 1;
  data.divisor = 2;
  EXPECT_EQ(device->count_wrong({&data, 1}), 4);
  data.relative_tolerance = 0.01;
  EXPECT_EQ(device->count_wrong({&data, 1}), 2);
}

// On a GPU, more words than one launch has threads.
TEST_P(EachDevice, CountsEveryElementOfALargeStretch) {
  const Buffer buffer = device->allocate((device->is_host() ? Count{1} << 16 : Count{1} << 28) + 3, "a test");
  CheckData data{.memory = buffer.data(), .bytes = buffer.bytes(), .inverted = true};
  device->write_check_data(data);
  data.inverted = false;
  EXPECT_EQ(device->count_wrong({&data, 1}), buffer.bytes());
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

TEST(Module, NcclLogsToStandardError) {
  if (find_module("nccl").empty()) GTEST_SKIP() << "built without NCCL";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not loaded NCCL.
  const auto draw_a_warning = [] {
    ::setenv("NCCL_DEBUG", "WARN", 1);
    ::unsetenv("NCCL_DEBUG_FILE");
    module_function<int()>("nccl", "ncclGroupEnd", "NCCL")();
    std::_Exit(0);
  };
  EXPECT_EXIT(draw_a_warning(), testing::ExitedWithCode(0), "not in a group call");
}

TEST(Module, AMissingOneSaysWhatToInstall) {
  EXPECT_THAT([] { module_symbol("absent", "entry", "its library"); },
              testing::ThrowsMessage<UnavailableError>(testing::HasSubstr("install its library")));
}

}  // namespace
}  // namespace tutti
