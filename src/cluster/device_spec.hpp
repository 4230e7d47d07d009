#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// How the GPUs of a node reach each other.
enum class GpuLink : std::uint8_t {
  nvswitch,      ///< NVLink through switches: the whole bandwidth to any peer.
  nvlink,        ///< NVLink from GPU to GPU, with the links divided among the peers.
  pcie,          ///< With peer access.
  pcie_no_peer,  ///< Through the host's memory.
  mesh           ///< AMD's Infinity Fabric: one link to each peer.
};
inline constexpr std::array<std::string_view, 5> gpu_link_names{"nvswitch", "nvlink", "pcie", "pcie-no-peer", "mesh"};
std::optional<GpuLink> find_gpu_link(std::string_view name);

/// A device as its maker states it, and the node that it is usually sold in. Each preset is a file of devices/, and
/// docs/devices.md says what the members mean. Rates are dense, and those of links are for one direction.
struct DeviceSpec {
  std::string name;
  std::string alias;     ///< Also the name of a cluster of such nodes.
  std::string family;    ///< The architecture: one of `device_families`.
  std::string relative;  ///< The preset whose kernel constants it takes: itself, if its own were timed.
  double peak_tflops = 0;
  double fp8_tflops = 0;
  double fp4_tflops = 0;
  double fp32_tflops = 0;
  double memory_gib = 0;
  double memory_gb_per_s = 0;
  double cache_mib = 0;
  double multiprocessors = 0;
  double exponentials = 16;  ///< That a multiprocessor takes in one clock.
  double power_w = 0;        ///< 0 if it is not known.
  double host_gb_per_s = 0;
  GpuLink gpu_link = GpuLink::pcie;
  double gpu_link_gb_per_s = 0;  ///< To all peers together.
  Count gpus_per_node = 8;
  Count nvlink_domain = 8;  ///< GPUs that `gpu_link` joins.
  std::string network = "infiniband";
  double network_gbps = 0;

  bool is_cpu() const { return family == "cpu"; }
  bool operator==(const DeviceSpec&) const = default;
};

/// An architecture, and what software runs on it.
struct DeviceFamily {
  std::string_view name;
  std::string_view lineage;   ///< Architectures of one lineage share their kernels' constants, as far as rows allow.
  std::string_view relative;  ///< Of a device that names none.
  bool flash2 = true;
  bool flash3 = false;
  bool cudnn = false;  ///< Its fused attention.
  bool mxfp8 = false;
  bool nvfp4 = false;  ///< AMD's 4-bit type is MXFP4.
};

std::span<const DeviceFamily> device_families();
/// The family must exist.
const DeviceFamily& family_of(const DeviceSpec& device);

std::span<const DeviceSpec> device_presets();
/// By name or alias, in any letter case. Null if there is none.
const DeviceSpec* find_device_preset(std::string_view name);
/// The preset of a device as its driver names it: "NVIDIA H100 80GB HBM3". Null if there is none.
const DeviceSpec* recognise_device(std::string_view driver_name);
/// Whether it is a preset with no figure changed.
bool is_preset(const DeviceSpec& device);
/// A preset's data file, with the source of each figure.
std::string_view file_of_preset(const DeviceSpec& preset);

}  // namespace tutti
