#pragma once

#include <span>
#include <string_view>

#include "cluster/constants.hpp"

namespace tutti {

struct DeviceSpec;

struct NetworkPreset {
  std::string_view name;
  std::string_view aliases;  ///< Separated by spaces.
};

std::span<const NetworkPreset> network_presets();
const NetworkPreset* find_network_preset(std::string_view name);

/// What scripts/refit found for the links. Later values win.
std::span<const ScopedValue> fitted_link_values();

/// Sets the sections `nvlink` and `network` to their priors and stated values.
void set_unfitted_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants);
/// The same, and then to what was fitted.
void set_preset_links(const DeviceSpec& device, const NetworkPreset& network, Constants& constants);

}  // namespace tutti
