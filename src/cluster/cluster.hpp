#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "cluster/constants.hpp"
#include "cluster/device_spec.hpp"

namespace tutti {

/// Nodes of equal devices, joined by NVLink within a domain and by a network beyond it. Ranks fill nodes in order.
struct Cluster {
  std::string name;
  DeviceSpec device;
  std::string network_kind;  ///< The preset that the network's constants started from.
  Count gpus_per_node = 8;
  Count nvlink_domain = 8;
  double network_gbps = 0;      ///< Per node, shared equally by its GPUs. 0: there is no network.
  Count max_gpus = 0;           ///< 0: as many as a job asks for.
  double oversubscription = 1;  ///< A leaf switch's bandwidth to its nodes over that to the rest of the network.
  Count nodes_per_switch = 1;

  bool shared_bus = false;                    ///< All ranks and both directions share one `network_gbps`.
  bool rings_only = false;                    ///< The library has neither NCCL's trees nor its protocols.
  bool reduce_scatter_as_all_reduce = false;  ///< As Gloo does it.
  bool staged_collectives = false;            ///< As PyTorch's Gloo has them: see `staged_bytes`.
  bool host_is_device = false;                ///< One core issues the kernels and runs them.

  Constants constants = prior_constants();

  std::vector<std::string> calibrated_on;  ///< What the constants were fitted to, in words. Empty for a preset.
  Count calibration_runs = 0;              ///< How many training runs were among that.
};

/// --cluster and the options that describe one.
std::span<const OptionSpec> cluster_option_specs();

/// Applies those options to `base`, and validates the result. `device` stands in for the option of that name, which
/// can otherwise name only a preset.
Cluster make_cluster(const Options& options, std::optional<Cluster> base, Warnings& warnings,
                     const DeviceSpec* device = nullptr);

/// The options that `make_cluster` reads beyond the flags: a cluster file's switches.
std::span<const OptionSpec> cluster_switch_specs();

/// The options from which `make_cluster` makes this cluster again, but for its constants.
Options options_of(const Cluster& cluster);

/// Throws InputError, with the numbers, if a job of so many GPUs cannot run on the cluster.
void require_room_for(const Cluster& cluster, Count gpus);

/// One line for people.
std::string describe(const Cluster& cluster);

std::optional<Cluster> find_cluster_preset(std::string_view name);
std::vector<std::string_view> cluster_preset_names();

}  // namespace tutti
