#include "cluster/link_presets.hpp"

#include "base/text.hpp"
#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr auto network_table = std::to_array<NetworkPreset>({
    {"infiniband", "ib rdma nvl72+infiniband nvlink nvl72 none"},
    {"roce", "spectrum-x nvl72+roce"},
    {"efa", "nvl72+efa"},
    {"slingshot", ""},
    {"tcpxo", "tcpx"},
    {"omni-path", "opa omnipath"},
    {"tcp", "ethernet"},
});

constexpr auto stated_link_table = std::to_array<ScopedValue>({
    // NCCL's tuning model.
    {"hopper", "nvlink.switch_efficiency", 0.85},
    {"blackwell", "nvlink.switch_efficiency", 0.74},
    // Kernel sockets, without RDMA.
    {"tcp", "network.latency_us", 50},
    {"tcp", "network.message_us", 20},
    // Transports that the host's CPU drives.
    {"efa", "network.latency_us", 30},
    {"tcpxo", "network.latency_us", 20},
    {"omni-path", "network.efficiency", 0.7},
});

void apply_link_values(std::span<const ScopedValue> values, const DeviceSpec& device, const NetworkPreset& network,
                       Constants& constants) {
  for (const ScopedValue& value : values) {
    if (in_scope(value.scope, device, network)) constant_named(value.key).in(constants) = value.value;
  }
}

}  // namespace

std::span<const NetworkPreset> network_presets() { return network_table; }

const NetworkPreset* find_network_preset(std::string_view name) {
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
  constants.nvlink.gb_per_s = device.gpu_link_gb_per_s;
  apply_link_values(stated_link_table, device, network, constants);
}

void set_preset_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants) {
  set_unfitted_links(device, network, constants);
  // The fit saw GPUs only.
  if (device.family != "cpu") apply_link_values(fitted_link_values(), device, network, constants);
}

}  // namespace tutti
