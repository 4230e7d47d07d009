#pragma once

#include <array>

#include "base/option_reader.hpp"
#include "cluster/device_spec.hpp"
#include "cluster/link_presets.hpp"
#include "cluster/nccl_environment.hpp"
#include "cluster/tiers.hpp"

namespace tutti {

inline constexpr std::array<std::string_view, 2> placement_names{"packed", "scattered"};

/// Each changes what the preset or the file says.
struct ClusterOptions {
  struct Switches {
    Given<Count> nodes;
    Given<double> oversubscription;
  };

  Given<std::string> cluster;
  Given<std::string> device;
  Given<Count> gpus_per_node;
  Given<GpuLink> gpu_link;
  Given<double> gpu_link_gb_per_s;
  Given<Count> nvlink_domain;
  Given<const NetworkPreset*> network;
  Given<double> network_gbps;
  Given<Topology> topology;
  std::array<Switches, switch_tier_names.size()> switches;
  Given<Count> max_gpus;
  Given<std::size_t> placement;  ///< In `placement_names`.
  Given<Count> segment;
  Given<NcclList> nccl_algo;
  Given<NcclList> nccl_proto;
  Given<bool> pxn;
};

/// How a cluster works. Cluster files and `tutti calibrate` take these.
struct ClusterTraitOptions {
  Given<bool> shared_bus;
  Given<bool> rings_only;
  Given<bool> reduce_scatter_as_all_reduce;
  Given<bool> staged_collectives;
  Given<bool> host_is_device;
  Given<bool> pcie_between_domains;
  Given<bool> version_1_collectives;
};

ClusterOptions read_cluster_options(OptionReader& in);
ClusterTraitOptions read_cluster_trait_options(OptionReader& in);

}  // namespace tutti
