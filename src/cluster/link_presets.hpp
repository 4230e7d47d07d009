#pragma once

#include <span>
#include <string_view>

#include "cluster/constants.hpp"
#include "cluster/device_spec.hpp"
#include "cluster/tiers.hpp"

namespace tutti {

/// A kind of network, and how NCCL runs on it.
struct NetworkPreset {
  std::string_view name;
  std::string_view aliases;  ///< Separated by spaces.
  Topology topology = Topology::fat_tree;
  double nic_gbps = 0;           ///< Where NICs come in one size. 0: each GPU has one.
  double plugin_latency_us = 0;  ///< What its plugin reports to NCCL.
  bool ll128 = true;
  bool ll_before_hopper = true;
};

std::span<const NetworkPreset> network_presets();
/// By name or alias, in any letter case. Null if there is none.
const NetworkPreset* find_network_preset(std::string_view name);

constexpr bool is_nvlink(GpuLink link) { return link == GpuLink::nvswitch || link == GpuLink::nvlink; }
constexpr bool is_pcie(GpuLink link) { return link == GpuLink::pcie || link == GpuLink::pcie_no_peer; }

/// What scripts/refit found. A scope is a network, or a family of devices with NVLink.
std::span<const ScopedValue> fitted_link_values();

/// Sets the sections `nvlink` and `network` to their priors and stated values.
void set_unfitted_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants);
/// The same, and then to what was fitted.
void set_preset_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants);

}  // namespace tutti
