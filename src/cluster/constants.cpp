#include "cluster/constants.hpp"

#include <cstddef>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::string_view from_runs = "fitted to runs";

constexpr auto device_rows = std::to_array<ConstantRow<DeviceConstants>>({
    {"tile", &DeviceConstants::tile, 128, 1, 1024, "rows and columns of a GEMM's tile", "CUTLASS's usual thread block"},
    {"clock", &DeviceConstants::clock, 1, 0.3, 2,
     "rate that its power limit sustains, relative to others of its family",
     "the square root of the power limit, then fitted to runs"},
    {"reserved_gib", &DeviceConstants::reserved_gib, 3, 0, 32,
     "memory held by the runtime's context and the communicators",
     "CUDA context and NCCL buffers; checked against failed runs"},
    {"fragmentation", &DeviceConstants::fragmentation, 0.05, 0, 0.5,
     "memory that the allocator holds beyond its tensors, as a share of them",
     "PyTorch's caching allocator; checked against failed runs"},
    {"host_slowdown", &DeviceConstants::host_slowdown, 1, 0.1, 20,
     "how much longer than a usual server's CPU the host takes", from_runs},
    {"time_scale", &DeviceConstants::time_scale, 1, 0.1, 10,
     "factor on all times, for a slowness whose cause is not known", "calibration"},
});
static_assert(device_rows.size() * sizeof(double) == sizeof(DeviceConstants));

constexpr auto kernels_rows = std::to_array<ConstantRow<KernelConstants>>({
    {"gap_us", &KernelConstants::gap_us, 3, 0, 1000, "device time to start and drain a kernel", from_runs},
    {"matmul_efficiency", &KernelConstants::matmul_efficiency, 0.8, 0.05, 1,
     "share of the peak that a large GEMM sustains", from_runs},
    {"fp8_efficiency", &KernelConstants::fp8_efficiency, 0.9, 0.3, 1, "the same for FP8, relative to 16 bits",
     from_runs},
    {"matmul_ramp", &KernelConstants::matmul_ramp, 128, 0, 2048,
     "a tile's start and write-back, as extra length of the inner dimension", from_runs},
    {"matmul_tail", &KernelConstants::matmul_tail, 0.5, 0, 1, "waves of tiles lost to the partly filled last one",
     from_runs},
    {"unaligned_efficiency", &KernelConstants::unaligned_efficiency, 0.4, 0.05, 1,
     "relative rate of a GEMM whose rows are not multiples of 16 bytes", "NVIDIA's guide to matrix multiplication"},
    {"roofline_blend", &KernelConstants::roofline_blend, 0.3, 0, 1,
     "share of the shorter of arithmetic and memory time that the longer does not hide", from_runs},
    {"attention_efficiency", &KernelConstants::attention_efficiency, 0.7, 0.02, 1,
     "share of the peak for flash attention written for the device, before softmax and ramp", from_runs},
    {"portable_attention_efficiency", &KernelConstants::portable_attention_efficiency, 0.7, 0.02, 1,
     "the same for FlashAttention-2, which uses Ampere's instructions only",
     "the FlashAttention-2 and -3 papers, then fitted to runs"},
    {"attention_backward_efficiency", &KernelConstants::attention_backward_efficiency, 0.85, 0.3, 1.2,
     "relative rate of attention's backward pass", from_runs},
    {"attention_ramp", &KernelConstants::attention_ramp, 128, 0, 2048,
     "a query block's start and masked diagonal, as extra keys", from_runs},
    {"softmax_width", &KernelConstants::softmax_width, 24, 0, 256,
     "the softmax's work on a query-key pair, as extra head width", from_runs},
    {"memory_efficiency", &KernelConstants::memory_efficiency, 0.8, 0.05, 1,
     "share of the memory bandwidth that a streaming kernel reaches", from_runs},
    {"optimizer_efficiency", &KernelConstants::optimizer_efficiency, 0.7, 0.05, 1,
     "the same for the optimizer's many-tensor kernels", from_runs},
    {"overlap_slowdown", &KernelConstants::overlap_slowdown, 0.15, 0, 2,
     "share by which kernels take longer beside a collective", from_runs},
});
static_assert(kernels_rows.size() * sizeof(double) == sizeof(KernelConstants));

constexpr auto framework_rows = std::to_array<ConstantRow<FrameworkConstants>>({
    {"launch_us", &FrameworkConstants::launch_us, 15, 0, 2000,
     "host time for each kernel: Python, autograd and the launch", from_runs},
    {"operation_us", &FrameworkConstants::operation_us, 15, 0, 2000,
     "host time for each operation on a tensor that launches nothing", "the prior of launch_us; not fitted"},
    {"call_us", &FrameworkConstants::call_us, 40, 0, 100000, "host time for each collective", from_runs},
    {"step_ms", &FrameworkConstants::step_ms, 10, 0, 100000, "host time once a step: data, logging and the schedule",
     from_runs},
    {"straggler_share", &FrameworkConstants::straggler_share, 0.003, 0, 0.1,
     "share by which kernels take longer for each doubling of the ranks that wait for the slowest", from_runs},
    {"skew_us", &FrameworkConstants::skew_us, 10, 0, 10000,
     "wait for a group's last rank to reach a collective, for each doubling of the ranks", from_runs},
    {"nvlink_share", &FrameworkConstants::nvlink_share, 0.9, 0.1, 1,
     "share of a benchmark's NVLink bandwidth that training reaches", from_runs},
    {"network_share", &FrameworkConstants::network_share, 0.85, 0.1, 1,
     "share of a benchmark's network bandwidth that training's rings and trees reach", from_runs},
    {"overlap_share", &FrameworkConstants::overlap_share, 1, 0, 10,
     "factor on overlap_slowdown, for the multiprocessors that its communicators take", from_runs},
    {"pass_efficiency", &FrameworkConstants::pass_efficiency, 0.9, 0.1, 1,
     "speed of the framework's element-wise kernels relative to streaming", from_runs},
    {"tuned_attention", &FrameworkConstants::tuned_attention, 0, 0, 1,
     "1 if attention runs in kernels written for the device, 0 if in FlashAttention-2", "the framework's default"},
});
static_assert(framework_rows.size() * sizeof(double) == sizeof(FrameworkConstants));

std::vector<Constant> list_constants() {
  std::vector<Constant> list;
  const Constants layout{};
  const auto add = [&](std::string_view section, const auto& values, const auto& rows) {
    for (const auto& row : rows) {
      const auto offset =
          reinterpret_cast<const std::byte*>(&(values.*row.member)) - reinterpret_cast<const std::byte*>(&layout);
      list.push_back({section, row.name, row.prior, row.least, row.most, row.meaning, row.source,
                      static_cast<std::size_t>(offset)});
    }
  };
  add("device", layout.device, device_rows);
  add("kernels", layout.kernels, kernels_rows);
  add("nvlink", layout.nvlink, nvlink_constant_rows());
  add("network", layout.network, network_constant_rows());
  for (std::size_t i = 0; i < costed_frameworks.size(); ++i)
    add(costed_frameworks[i], layout.frameworks[i], framework_rows);
  return list;
}

}  // namespace

double& Constant::in(Constants& constants) const {
  return *reinterpret_cast<double*>(reinterpret_cast<std::byte*>(&constants) + offset);
}

double Constant::of(const Constants& constants) const {
  return *reinterpret_cast<const double*>(reinterpret_cast<const std::byte*>(&constants) + offset);
}

std::string Constant::key() const { return fmt::format("{}.{}", section, name); }

std::span<const Constant> all_constants() {
  static const std::vector<Constant> list = list_constants();
  return list;
}

const Constant* find_constant(std::string_view key) {
  const std::size_t dot = key.find('.');
  if (dot == std::string_view::npos) return nullptr;
  for (const Constant& constant : all_constants()) {
    if (constant.name == key.substr(dot + 1) && constant.section == key.substr(0, dot)) return &constant;
  }
  return nullptr;
}

const Constant& constant_named(std::string_view key) {
  if (const Constant* constant = find_constant(key)) return *constant;
  std::vector<std::string> keys;
  for (const Constant& constant : all_constants()) keys.push_back(constant.key());
  const std::vector<std::string_view> views(keys.begin(), keys.end());
  const std::string_view nearest = nearest_word(key, views);
  if (nearest.empty()) fail("there is no constant {}", key);
  fail("there is no constant {}; did you mean {}?", key, nearest);
}

const Constants& prior_constants() {
  static const Constants priors = [] {
    Constants constants{};
    for (const Constant& constant : all_constants()) constant.in(constants) = constant.prior;
    return constants;
  }();
  return priors;
}

}  // namespace tutti
