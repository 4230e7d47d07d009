#include "cluster/constants.hpp"

#include <cstddef>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::string_view from_data_sheet = "the maker's data sheet";
constexpr std::string_view from_nccl = "NCCL's tuning model, then fitted to collectives";
constexpr std::string_view from_collectives = "fitted to collectives";
constexpr std::string_view from_runs = "fitted to runs";

template <typename Section>
struct ConstantRow {
  std::string_view name;
  double Section::* member;
  double prior;
  double least;
  double most;
  std::string_view meaning;
  std::string_view source;
};

constexpr auto device_rows = std::to_array<ConstantRow<DeviceConstants>>({
    {"peak_tflops", &DeviceConstants::peak_tflops, 989, 0.0001, 1e6, "dense 16-bit rate of GEMMs", from_data_sheet},
    {"fp8_tflops", &DeviceConstants::fp8_tflops, 0, 0, 1e6, "dense FP8 rate; 0 if the device has none",
     from_data_sheet},
    {"fp32_tflops", &DeviceConstants::fp32_tflops, 67, 0.0001, 1e6, "FP32 rate, without TF32", from_data_sheet},
    {"memory_gib", &DeviceConstants::memory_gib, 80, 0.01, 1e6, "memory that the driver offers", "nvidia-smi"},
    {"memory_gb_per_s", &DeviceConstants::memory_gb_per_s, 3350, 0.01, 1e6, "memory bandwidth", from_data_sheet},
    {"multiprocessors", &DeviceConstants::multiprocessors, 132, 1, 100000, "units that each work on one tile of a GEMM",
     from_data_sheet},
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

constexpr auto nvlink_rows = std::to_array<ConstantRow<NvlinkConstants>>({
    {"gb_per_s", &NvlinkConstants::gb_per_s, 450, 0.01, 1e6, "one GPU's bandwidth in one direction", from_data_sheet},
    {"efficiency", &NvlinkConstants::efficiency, 0.8, 0.05, 1, "share of it that is payload", from_collectives},
    {"start_us", &NvlinkConstants::start_us, 6.6, 0, 1000, "to start a collective", from_nccl},
    {"hop_us", &NvlinkConstants::hop_us, 0.6, 0, 1000, "one hop under the LL protocol", from_nccl},
    {"own_step", &NvlinkConstants::own_step, 0.4, 0, 1, "a rank's copy of its own piece, in steps of the ring",
     from_collectives},
    {"ll_share", &NvlinkConstants::ll_share, 0.4, 0.05, 0.5,
     "share of the bandwidth under LL, which sends a flag with each word", from_nccl},
    {"ll128_share", &NvlinkConstants::ll128_share, 0.92, 0.3, 0.9375, "share of the bandwidth under LL128", from_nccl},
    {"ll128_latency", &NvlinkConstants::ll128_latency, 2.5, 1, 20, "latency under LL128 over that under LL", from_nccl},
    {"simple_latency", &NvlinkConstants::simple_latency, 5, 1, 40,
     "latency under the Simple protocol over that under LL", from_nccl},
    {"switch_efficiency", &NvlinkConstants::switch_efficiency, 0, 0, 1,
     "relative bandwidth of reduction in the switch (NVLS); 0 without it", from_nccl},
    {"switch_us", &NvlinkConstants::switch_us, 25, 0, 1000, "latency of reduction in the switch", from_nccl},
    {"direct_efficiency", &NvlinkConstants::direct_efficiency, 0.9, 0.05, 1,
     "relative bandwidth of sends and all-to-all", from_collectives},
    {"direct_peer_us", &NvlinkConstants::direct_peer_us, 1, 0, 1000, "time for each peer of an all-to-all",
     from_collectives},
    {"mixed_efficiency", &NvlinkConstants::mixed_efficiency, 0.9, 0.3, 1,
     "relative bandwidth in a collective that also crosses the network", from_collectives},
});
static_assert(nvlink_rows.size() * sizeof(double) == sizeof(NvlinkConstants));

constexpr auto network_rows = std::to_array<ConstantRow<NetworkConstants>>({
    {"efficiency", &NetworkConstants::efficiency, 0.92, 0.01, 1, "share of the line rate that is payload",
     from_collectives},
    {"latency_us", &NetworkConstants::latency_us, 5, 0, 1e6, "one hop between nodes", from_nccl},
    {"message_us", &NetworkConstants::message_us, 2, 0, 1e6,
     "the host's work on each message, which paces a ring's steps", from_nccl},
    {"ll_share", &NetworkConstants::ll_share, 0.25, 0.01, 0.5, "share of the bandwidth under LL", from_nccl},
    {"ll128_share", &NetworkConstants::ll128_share, 0.8, 0.05, 0.9375, "share of the bandwidth under LL128", from_nccl},
    {"ll128_latency", &NetworkConstants::ll128_latency, 2, 1, 40, "latency under LL128 over that under LL", from_nccl},
    {"simple_latency", &NetworkConstants::simple_latency, 4, 1, 40,
     "latency under the Simple protocol over that under LL", from_nccl},
    {"tree_efficiency", &NetworkConstants::tree_efficiency, 0.7, 0.1, 1,
     "relative bandwidth of a tree of more than two nodes", from_nccl},
    {"all_to_all_efficiency", &NetworkConstants::all_to_all_efficiency, 0.85, 0.05, 1,
     "relative bandwidth when every rank sends to every other", from_collectives},
    {"send_gb_per_s", &NetworkConstants::send_gb_per_s, 30, 0.01, 1000,
     "the most that one send reaches, with its few channels", from_collectives},
});
static_assert(network_rows.size() * sizeof(double) == sizeof(NetworkConstants));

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
  add("nvlink", layout.nvlink, nvlink_rows);
  add("network", layout.network, network_rows);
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
