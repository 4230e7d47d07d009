#include "cluster/link_presets.hpp"

#include "base/text.hpp"

namespace tutti {
namespace {

// NCCL uses LL128 only where a NIC reads the GPU's memory through a PCIe switch, which rules out sockets and the nodes
// that Slingshot is sold in. EFA's figures are those of its plugin, aws-ofi-nccl, which allows only Simple on A100s.
constexpr auto network_table = std::to_array<NetworkPreset>({
    {.name = "infiniband",
     .aliases = "ib rdma nvl72+infiniband nvlink nvl72 none",
     .topology = Topology::rail_optimised},
    {.name = "roce", .aliases = "spectrum-x nvl72+roce", .topology = Topology::rail_optimised},
    {.name = "efa", .aliases = "nvl72+efa", .plugin_latency_us = 75, .ll_before_hopper = false},
    {.name = "slingshot", .nic_gbps = 200, .ll128 = false},
    {.name = "tcpxo", .aliases = "tcpx"},
    {.name = "omni-path", .aliases = "opa omnipath", .nic_gbps = 100, .ll128 = false},
    {.name = "tcp", .aliases = "ethernet", .ll128 = false},
});

// A scope is a network, a kind of link between GPUs, or a family of devices with NVLink.
constexpr auto stated_link_table = std::to_array<ScopedValue>({
    // NCCL's tuning model.
    {"hopper", "nvlink.switch_efficiency", 0.85},
    {"blackwell", "nvlink.switch_efficiency", 0.74},
    {"pcie", "nvlink.efficiency", 0.75},
    {"pcie", "nvlink.hop_us", 1},
    // Everything passes through a CPU's memory, for which NCCL counts half of PCIe 4.0.
    {"pcie-no-peer", "nvlink.efficiency", 0.5},
    {"pcie-no-peer", "nvlink.hop_us", 1},
    // AMD's ROCm blog on RCCL and xGMI: a link of the MI300X carries about 48 of its 64 GB/s.
    {"mesh", "nvlink.efficiency", 0.75},
    // The tuner of aws-ofi-nccl counts 20 us for a hop.
    {"efa", "network.latency_us", 20},
    // Assumed: the same for Google's transport, and twice NCCL's work on a message where it goes through libfabric or
    // a helper process.
    {"tcpxo", "network.latency_us", 20},
    {"efa", "network.message_us", 4},
    {"tcpxo", "network.message_us", 4},
    {"slingshot", "network.message_us", 4},
    // Assumed: the host's CPU drives Omni-Path, where a NIC drives the others.
    {"omni-path", "network.efficiency", 0.7},
    {"omni-path", "network.message_us", 4},
    // Ethernet, IP and TCP leave 1,448 of 1,538 bytes. Assumed: the kernel's sockets take twice a hop of the
    // offloaded TCP of tcpxo, and ten times NCCL's work on a message.
    {"tcp", "network.efficiency", 0.94},
    {"tcp", "network.latency_us", 50},
    {"tcp", "network.message_us", 20},
    // Gloo sends without channels.
    {"cpu", "network.channel_gb_per_s", 30},
});

void apply_link_values(std::span<const ScopedValue> values, const DeviceSpec& device, const NetworkPreset& network,
                       Constants& constants) {
  const bool by_family = is_nvlink(device.gpu_link) || device.is_cpu();
  const std::string_view local =
      by_family ? std::string_view(device.family) : gpu_link_names[static_cast<std::size_t>(device.gpu_link)];
  for (const ScopedValue& value : values) {
    if (value.scope == local || value.scope == network.name) constant_named(value.key).in(constants) = value.value;
  }
}

}  // namespace

std::span<const NetworkPreset> network_presets() { return network_table; }

const NetworkPreset* find_network_preset(std::string_view name) {
  for (const NetworkPreset& network : network_table) {
    if (network.name == name) return &network;
  }
  const std::string key = lower(name);
  for (const NetworkPreset& network : network_table) {
    if (network.name == key) return &network;
    for (const std::string_view alias : split_words(network.aliases)) {
      if (alias == key) return &network;
    }
  }
  return nullptr;
}

void set_unfitted_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants) {
  constants.nvlink = prior_constants().nvlink;
  constants.network = prior_constants().network;
  apply_link_values(stated_link_table, device, network, constants);
}

void set_preset_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants) {
  set_unfitted_links(device, network, constants);
  // The fit saw GPUs only.
  if (!device.is_cpu()) apply_link_values(fitted_link_values(), device, network, constants);
}

}  // namespace tutti
