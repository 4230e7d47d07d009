#include "cluster/link_constants.hpp"

#include <array>

namespace tutti {
namespace {

constexpr std::string_view from_nccl = "NCCL's tuning model, then fitted to collectives";
constexpr std::string_view from_collectives = "fitted to collectives";

constexpr auto nvlink_rows = std::to_array<ConstantRow<NvlinkConstants>>({
    {"efficiency", &NvlinkConstants::efficiency, 0.8, 0.05, 1, "share of the link's bandwidth that is payload",
     from_nccl},
    {"start_us", &NvlinkConstants::start_us, 6.6, 0, 1000, "to start a collective", from_nccl},
    {"hop_us", &NvlinkConstants::hop_us, 0.6, 0, 1000, "one hop under the LL protocol", from_nccl},
    {"ramp_us", &NvlinkConstants::ramp_us, 40, 0, 10000, "to fill and drain the buffers of the Simple protocol",
     from_collectives},
    {"own_step", &NvlinkConstants::own_step, 0.4, 0, 1, "a rank's copy of its own piece, in steps of the ring",
     from_collectives},
    {"ll_share", &NvlinkConstants::ll_share, 0.4, 0.05, 0.5,
     "share of the bandwidth under LL, which sends a flag with each word", from_nccl},
    {"ll128_share", &NvlinkConstants::ll128_share, 0.9, 0.3, 0.9375, "share of the bandwidth under LL128", from_nccl},
    {"ll128_latency", &NvlinkConstants::ll128_latency, 3.2, 1, 20, "a hop under LL128 over one under LL", from_nccl},
    {"simple_latency", &NvlinkConstants::simple_latency, 5.7, 1, 40,
     "a hop under the Simple protocol over one under LL", from_nccl},
    {"switch_efficiency", &NvlinkConstants::switch_efficiency, 0, 0, 1,
     "relative bandwidth of reduction in the switch (NVLS); 0 without it", from_nccl},
    {"switch_us", &NvlinkConstants::switch_us, 25, 0, 1000, "latency of reduction in the switch", from_nccl},
    {"switch_chunk_kib", &NvlinkConstants::switch_chunk_kib, 128, 0, 16384,
     "what each channel has under way to each GPU in NVLS", from_nccl},
    {"direct_efficiency", &NvlinkConstants::direct_efficiency, 0.9, 0.05, 1,
     "relative bandwidth of sends and all-to-all", from_collectives},
    {"direct_peer_us", &NvlinkConstants::direct_peer_us, 1, 0, 1000, "time for each peer of an all-to-all",
     from_collectives},
    {"mixed_efficiency", &NvlinkConstants::mixed_efficiency, 0.9, 0.3, 1,
     "relative bandwidth in a collective that also crosses the network", from_collectives},
    {"pcie_efficiency", &NvlinkConstants::pcie_efficiency, 0.75, 0.05, 1,
     "share of the host link that is payload between the NVLink domains of one node",
     "NCCL counts 12 of PCIe 3.0's 16 GB/s; not fitted"},
    {"socket_efficiency", &NvlinkConstants::socket_efficiency, 0.5, 0.01, 8,
     "bandwidth between the two CPUs of a PCIe node, relative to one GPU's link",
     "NCCL counts 16 GB/s between AMD's CPUs, half of PCIe 4.0; not fitted"},
});
static_assert(nvlink_rows.size() * sizeof(double) == sizeof(NvlinkConstants));

constexpr auto network_rows = std::to_array<ConstantRow<NetworkConstants>>({
    {"efficiency", &NetworkConstants::efficiency, 0.95, 0.01, 1, "share of the line rate that is payload", from_nccl},
    {"latency_us", &NetworkConstants::latency_us, 5, 0, 1e6, "one hop between nodes under the LL protocol", from_nccl},
    {"message_us", &NetworkConstants::message_us, 2, 0, 1e6,
     "the host's work on each message of a NIC, which paces a ring's steps", from_nccl},
    {"ll_share", &NetworkConstants::ll_share, 0.25, 0.01, 0.5, "share of the bandwidth under LL", from_nccl},
    {"ll128_share", &NetworkConstants::ll128_share, 0.85, 0.05, 0.9375, "share of the bandwidth under LL128",
     from_nccl},
    {"ll128_latency", &NetworkConstants::ll128_latency, 1.7, 1, 40, "a hop under LL128 over one under LL", from_nccl},
    {"simple_latency", &NetworkConstants::simple_latency, 2.8, 1, 40,
     "a hop under the Simple protocol over one under LL", from_nccl},
    {"tree_efficiency", &NetworkConstants::tree_efficiency, 0.85, 0.1, 1,
     "relative bandwidth of a tree of more than two nodes", from_nccl},
    {"tree_fill", &NetworkConstants::tree_fill, 0.33, 0, 2,
     "share of the channels' buffers that fills before each hop of a tree runs at its rate", from_collectives},
    {"all_to_all_efficiency", &NetworkConstants::all_to_all_efficiency, 0.95, 0.05, 1,
     "relative bandwidth when every rank sends to every other", from_collectives},
    {"channel_gb_per_s", &NetworkConstants::channel_gb_per_s, 14, 0.001, 1000,
     "the most that one channel of a send reaches", from_nccl},
});
static_assert(network_rows.size() * sizeof(double) == sizeof(NetworkConstants));

}  // namespace

std::span<const ConstantRow<NvlinkConstants>> nvlink_constant_rows() { return nvlink_rows; }
std::span<const ConstantRow<NetworkConstants>> network_constant_rows() { return network_rows; }

}  // namespace tutti
