#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "cluster/constants.hpp"
#include "cluster/device_spec.hpp"
#include "cluster/measured_error.hpp"
#include "cluster/nccl_environment.hpp"
#include "cluster/tiers.hpp"

namespace tutti {

class TimedKernels;

/// Nodes of equal devices, each with its link to the host, and the tiers that join them: a link between the GPUs of a
/// domain, which is part of a node, a node or a rack, and then the network's switches. Ranks fill nodes in order.
struct Cluster {
  std::string name;
  DeviceSpec device;
  std::string network_kind;  ///< The preset that the network's constants started from.
  Count gpus_per_node = 8;
  GpuLink gpu_link = GpuLink::nvswitch;
  double gpu_link_gb_per_s = 450;  ///< From one GPU to all its peers.
  Count nvlink_domain = 8;         ///< GPUs that `gpu_link` joins.
  double network_gbps = 0;         ///< Per node, shared equally by its GPUs. 0: there is no network.
  Topology topology = Topology::rail_optimised;
  SwitchTiers switches;
  Count max_gpus = 0;  ///< 0: as many as a job asks for.

  bool scattered = false;   ///< A job's nodes are in random order, and not that of the switches.
  Count segment_nodes = 0;  ///< Of a job in each rack-sized domain. 0: chosen for the job.
  NcclEnvironment nccl;
  bool pxn = true;

  bool shared_bus = false;                    ///< All ranks and both directions share one `network_gbps`.
  bool rings_only = false;                    ///< The library has neither NCCL's trees nor its protocols.
  bool reduce_scatter_as_all_reduce = false;  ///< As Gloo does it.
  bool staged_collectives = false;            ///< As PyTorch's Gloo has them: see `staged_bytes`.
  bool host_is_device = false;                ///< One core issues the kernels and runs them.
  bool pcie_between_domains = true;           ///< Where a node holds several. Otherwise the network joins them.
  bool version_1_collectives = false;  ///< The links' constants belong to the formulas of version_1_collectives.hpp.

  Constants constants = prior_constants();
  std::shared_ptr<const TimedKernels> timed_kernels;  ///< Null if none were timed on the device.

  std::vector<std::string> calibrated_on;  ///< What the constants were fitted to, in words. Empty for a preset.
  Count calibration_runs = 0;              ///< How many training runs were among that.
  std::optional<CalibratedError> calibration_error;
};

/// --cluster and the options that describe one.
std::span<const OptionSpec> cluster_option_specs();

/// Applies those options to `base`, and validates the result. `device` stands in for the option of that name, which
/// can otherwise name only a preset. Throws InputError, with every option that is bad in itself.
Cluster make_cluster(const Options& options, std::optional<Cluster> base, Warnings& warnings,
                     const DeviceSpec* device = nullptr);

/// The options that `make_cluster` reads beyond the flags: a cluster file's switches.
std::span<const OptionSpec> cluster_switch_specs();

/// The options from which `make_cluster` makes this cluster again, but for its constants.
Options options_of(const Cluster& cluster);

/// The GPUs that reach each other without the network.
inline Count joined_gpus(const Cluster& cluster) {
  return cluster.pcie_between_domains ? std::max(cluster.nvlink_domain, cluster.gpus_per_node) : cluster.nvlink_domain;
}

/// Throws InputError, with the numbers, if a job of so many GPUs cannot run on the cluster.
void require_room_for(const Cluster& cluster, Count gpus);

/// One line for people.
std::string describe(const Cluster& cluster);

std::optional<Cluster> find_cluster_preset(std::string_view name);
std::vector<std::string_view> cluster_preset_names();

}  // namespace tutti
