#include "measure/reduce_over_transport.hpp"
#include "ranks.hpp"
#include "support/threads.hpp"

namespace tutti {
namespace {

// The kernels on a GPU, and their threads one after another on the CPU.
class PackingOn : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      open_device();
    } catch (const UnavailableError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static std::unique_ptr<Device> open_device() { return GetParam() == "cpu" ? open_cpu() : open_cuda(); }
};

INSTANTIATE_TEST_SUITE_P(, PackingOn, testing::Values("cpu", "cuda"), [](const auto& each) { return each.param; });

// The ranks are threads, so each collective runs on a copy of the scratch memory on the host.
std::optional<std::size_t> reduce_on_device(Device& device, Communicator& group, Gradients& own,
                                            const ReduceOptions& options) {
  const ReducePlan plan(own.specs, options);
  const PlanLayout& layout = PlanLayout::of(plan);
  DeviceReduction on_host{.ranks = group.size(), .chunk_bytes = 16384};
  std::vector<std::byte> copy(device_scratch_bytes(layout, on_host));
  on_host.scratch = copy.data();
  use_collectives_of(group, on_host);

  std::vector<Buffer> buffers;
  const auto uploaded = [&](const void* values, Count bytes) {
    std::byte* const memory = buffers.emplace_back(device.allocate(bytes, "a test")).data();
    device.upload(memory, values, bytes);
    return memory;
  };
  std::vector<TensorData> tensors;
  tensors.reserve(own.values.size());
  for (const std::vector<float>& values : own.values)
    tensors.push_back({values.empty() ? nullptr : uploaded(values.data(), std::ssize(values) * 4)});
  OverflowMark mark = no_overflow_mark;
  DeviceReduction how = on_host;
  how.kernels = device.is_host() ? &host_packing_kernels() : &cuda_packing_kernels();
  how.stream = device.compute_stream().handle;
  how.scratch = uploaded(copy.data(), std::ssize(copy));
  how.overflow = reinterpret_cast<OverflowMark*>(uploaded(&mark, sizeof mark));
  for (auto* collective : {&how.all_to_all, &how.all_gather}) {
    *collective = [&, on_copy = *collective](Count from, Count to, Count share_bytes) {
      device.download(copy.data(), how.scratch, std::ssize(copy));
      on_copy(from, to, share_bytes);
      device.upload(how.scratch, copy.data(), std::ssize(copy));
    };
  }

  queue_device_reduction(layout, tensors, how);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    std::vector<float>& values = own.values[index];
    if (!values.empty()) device.download(values.data(), tensors[index].data, std::ssize(values) * 4);
  }
  device.download(&mark, how.overflow, sizeof mark);
  return tensor_at_mark(layout, mark);
}

TEST_P(PackingOn, GivesTheBitsOfTheHostsReducer) {
  std::vector<Count> sizes(2 * PackJob::most_parts + 1, 3);
  sizes.insert(sizes.end(), {0, 20'001, 1});
  for (const int ranks : {1, 3}) {
    run_on_threads({.ranks = ranks}, [&](Transport& transport) {
      const std::unique_ptr<Device> device = open_device();
      for (const DType wire : {DType::fp32, DType::bf16, DType::fp16}) {
        Gradients own(transport.rank(), sizes);
        const ReduceOptions options{.wire = wire, .bucket_bytes = 50'000, .average = true};
        EXPECT_EQ(reduce_on_device(*device, transport.world(), own, options), std::nullopt);
        own.expect_reduced(ranks, wire, true);
      }
      Gradients own(transport.rank(), {9000, 9000, 9000});
      own.values[2][0] = 1e6;
      EXPECT_EQ(reduce_on_device(*device, transport.world(), own, {.wire = DType::fp16, .bucket_bytes = 20'000}), 2);
    });
  }
}

}  // namespace
}  // namespace tutti
