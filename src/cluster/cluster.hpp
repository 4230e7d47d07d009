#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "base/warnings.hpp"

namespace tutti {

/// Nodes of equal devices, joined by NVLink within a domain and by a network beyond it. Ranks fill nodes in order.
struct Cluster {
  std::string name;
  Count gpus_per_node = 8;
  Count nvlink_domain = 8;
  double network_gbps = 0;  ///< Per node, shared equally by its GPUs. 0: there is no network.
  Count max_gpus = 0;       ///< 0: as many as a job asks for.
};

/// --cluster and the options that describe one.
std::span<const OptionSpec> cluster_option_specs();

/// Applies those options to `base`, and validates the result.
Cluster make_cluster(const Options& options, std::optional<Cluster> base, Warnings& warnings);

/// Throws InputError, with the numbers, if a job of so many GPUs cannot run on the cluster.
void require_room_for(const Cluster& cluster, Count gpus);

/// One line for people.
std::string describe(const Cluster& cluster);

std::optional<Cluster> find_cluster_preset(std::string_view name);
std::vector<std::string_view> cluster_preset_names();

}  // namespace tutti
