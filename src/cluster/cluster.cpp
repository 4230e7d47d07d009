#include "cluster/cluster.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr Count most_cluster_gpus = Count{1} << 24;

constexpr auto cluster_specs = std::to_array<OptionSpec>({
    {"cluster", "NAME|FILE", "A preset, such as h100, a100, h200, b200 or gb200, or a cluster file"},
    {"device", "NAME|FILE", "The GPU: a preset, such as h100-sxm-80gb, or a device file"},
    {"gpus_per_node", "N", "GPUs in a node"},
    {"nvlink_domain", "N", "GPUs that reach each other over NVLink"},
    {"network", "NAME", "infiniband, roce, efa, slingshot, tcpxo, omni-path or tcp"},
    {"network_gbps", "GBIT/S", "Network bandwidth of a node, shared equally by its GPUs; 0 for a single machine"},
    {"oversubscription", "RATIO", "A leaf switch's bandwidth to its nodes over that to the spine (default 1)"},
    {"nodes_per_switch", "N", "Nodes under one leaf switch, which oversubscription spares (default 1)"},
    {"max_gpus", "N", "GPUs that the cluster has (default: as many as the job asks for)"},
});

constexpr auto switch_specs = std::to_array<OptionSpec>({
    {"shared_bus", "", "All ranks and both directions share one link", OptionSpec::Kind::toggle},
    {"rings_only", "", "Collectives are plain rings", OptionSpec::Kind::toggle},
    {"reduce_scatter_as_all_reduce", "", "A reduce-scatter is carried out as an all-reduce", OptionSpec::Kind::toggle},
    {"staged_collectives", "", "A framework's all-gathers and reduce-scatters are copied through a second buffer",
     OptionSpec::Kind::toggle},
    {"host_is_device", "", "One core issues the kernels and runs them", OptionSpec::Kind::toggle},
});
constexpr std::array<bool Cluster::*, switch_specs.size()> switch_members{
    &Cluster::shared_bus, &Cluster::rings_only, &Cluster::reduce_scatter_as_all_reduce, &Cluster::staged_collectives,
    &Cluster::host_is_device};

// CPUs talk through PyTorch's Gloo, and GPUs through NCCL.
void apply_backend_traits(const DeviceSpec& device, Cluster& cluster) {
  const bool cpu = device.family == "cpu";
  cluster.rings_only = cluster.reduce_scatter_as_all_reduce = cluster.staged_collectives = cluster.host_is_device = cpu;
}

Cluster usual_cluster_of(const DeviceSpec& device) {
  Cluster cluster{.name = std::string(device.alias),
                  .device = device,
                  .network_kind = std::string(device.network),
                  .gpus_per_node = device.gpus_per_node,
                  .nvlink_domain = device.nvlink_domain,
                  .network_gbps = device.network_gbps,
                  .constants = preset_constants(device, *find_network_preset(device.network))};
  apply_backend_traits(device, cluster);
  return cluster;
}

const DeviceSpec* given_device(const Options& options) {
  const auto name = options.text("device");
  if (!name) return nullptr;
  if (const DeviceSpec* device = find_device_preset(*name)) return device;
  std::vector<std::string_view> names;
  for (const DeviceSpec& device : device_presets()) names.push_back(device.name);
  options.reject("device", fmt::format("must be one of {}; describe any other in a cluster file", join(names, ", ")));
}

const NetworkPreset* given_network(const Options& options) {
  const auto name = options.text("network");
  if (!name) return nullptr;
  if (const NetworkPreset* network = find_network_preset(*name)) return network;
  std::vector<std::string_view> names;
  for (const NetworkPreset& network : network_presets()) names.push_back(network.name);
  options.reject("network", fmt::format("must be one of {}", join(names, ", ")));
}

void forget_calibration(Cluster& cluster, std::string_view part, Warnings& warnings) {
  if (cluster.calibrated_on.empty()) return;
  warnings.add(fmt::format("cluster {} was calibrated with another {}; the preset's constants replace that part",
                           cluster.name, part));
  cluster.calibrated_on.clear();
  cluster.calibration_runs = 0;
}

void change_device(Cluster& cluster, const DeviceSpec& device, Warnings& warnings) {
  forget_calibration(cluster, "device", warnings);
  const NetworkConstants network = cluster.constants.network;
  if (cluster.name == cluster.device.alias) cluster.name = device.alias;
  cluster.device = device;
  if (cluster.host_is_device != (device.family == "cpu")) apply_backend_traits(device, cluster);
  cluster.constants = preset_constants(device, *find_network_preset(cluster.network_kind));
  cluster.constants.network = network;
}

void change_network(Cluster& cluster, const NetworkPreset& network, Warnings& warnings) {
  forget_calibration(cluster, "network", warnings);
  cluster.network_kind = network.name;
  cluster.constants.network = preset_constants(cluster.device, network).network;
}

void apply_shape(const Options& options, Cluster& cluster) {
  if (const auto gpus = options.count("gpus_per_node", 1, most_cluster_gpus)) {
    if (cluster.nvlink_domain == cluster.gpus_per_node) cluster.nvlink_domain = *gpus;
    cluster.gpus_per_node = *gpus;
  }
  cluster.nvlink_domain = options.count("nvlink_domain", 1, most_cluster_gpus).value_or(cluster.nvlink_domain);
  cluster.network_gbps = options.number("network_gbps", 0, 1e7).value_or(cluster.network_gbps);
  cluster.oversubscription = options.number("oversubscription", 1, 1000).value_or(cluster.oversubscription);
  cluster.nodes_per_switch = options.count("nodes_per_switch", 1, most_cluster_gpus).value_or(cluster.nodes_per_switch);
  cluster.max_gpus = options.count("max_gpus", 0, most_cluster_gpus).value_or(cluster.max_gpus);
  for (std::size_t i = 0; i < switch_specs.size(); ++i) {
    if (const auto on = options.toggle(switch_specs[i].name)) cluster.*switch_members[i] = *on;
  }
  if (cluster.network_gbps > 0 && cluster.network_gbps < 1e-4) {
    options.reject("network_gbps", "must be 0, for a single machine, or at least 0.0001");
  }
  if (cluster.nvlink_domain % cluster.gpus_per_node != 0 && cluster.gpus_per_node % cluster.nvlink_domain != 0) {
    fail("an NVLink domain of {} GPUs must be whole nodes of {} GPUs, or divide one: see --nvlink-domain",
         cluster.nvlink_domain, cluster.gpus_per_node);
  }
}

}  // namespace

std::span<const OptionSpec> cluster_option_specs() { return cluster_specs; }
std::span<const OptionSpec> cluster_switch_specs() { return switch_specs; }

Cluster make_cluster(const Options& options, std::optional<Cluster> base, Warnings& warnings,
                     const DeviceSpec* device) {
  if (device == nullptr) device = given_device(options);
  if (const auto name = options.text("cluster"); name && !base) {
    base = find_cluster_preset(*name);
    if (!base) options.reject("cluster", fmt::format("must be one of {}", join(cluster_preset_names(), ", ")));
  }
  if (!base && device == nullptr) {
    warnings.add("neither --cluster nor --device is given: assuming H100 SXM");
    device = find_device_preset("h100");
  }
  Cluster cluster = base ? *std::move(base) : usual_cluster_of(*device);
  if (device != nullptr && (is_preset(*device) ? device->name != cluster.device.name : *device != cluster.device))
    change_device(cluster, *device, warnings);
  const NetworkPreset* network = given_network(options);
  if (network != nullptr && network->name != cluster.network_kind) change_network(cluster, *network, warnings);
  const double stated_gbps = cluster.network_gbps;
  apply_shape(options, cluster);
  if (!cluster.calibrated_on.empty() && cluster.network_gbps != stated_gbps) {
    warnings.add(fmt::format(
        "cluster {} was calibrated at {:g} Gbit/s; the share of the line rate found there now applies to {:g}",
        cluster.name, stated_gbps, cluster.network_gbps));
  }
  return cluster;
}

Options options_of(const Cluster& cluster) {
  Options options{{"device", cluster.device.name},
                  {"gpus_per_node", std::to_string(cluster.gpus_per_node)},
                  {"nvlink_domain", std::to_string(cluster.nvlink_domain)},
                  {"network", cluster.network_kind},
                  {"network_gbps", fmt::format("{}", cluster.network_gbps)},
                  {"oversubscription", fmt::format("{}", cluster.oversubscription)},
                  {"nodes_per_switch", std::to_string(cluster.nodes_per_switch)},
                  {"max_gpus", std::to_string(cluster.max_gpus)}};
  for (std::size_t i = 0; i < switch_specs.size(); ++i) {
    options.set(switch_specs[i].name, cluster.*switch_members[i] ? "true" : "false");
  }
  return options;
}

void require_room_for(const Cluster& cluster, Count gpus) {
  if (cluster.max_gpus > 0 && gpus > cluster.max_gpus) {
    fail("the job takes {} GPUs, but cluster {} has {}", with_commas(gpus), cluster.name,
         with_commas(cluster.max_gpus));
  }
  if (cluster.network_gbps == 0 && gpus > cluster.nvlink_domain) {
    fail("the job takes {} GPUs, but cluster {} has no network and an NVLink domain of {}: give --network-gbps",
         with_commas(gpus), cluster.name, cluster.nvlink_domain);
  }
}

std::string describe(const Cluster& cluster) {
  std::string text = fmt::format("nodes of {} {}", cluster.gpus_per_node, cluster.device.name);
  if (cluster.nvlink_domain != cluster.gpus_per_node) {
    text += fmt::format(", NVLink domains of {}", cluster.nvlink_domain);
  }
  if (cluster.network_gbps == 0) return text + ", no network";
  text += fmt::format(", {:g} Gbit/s {} {}", cluster.network_gbps, cluster.network_kind,
                      cluster.shared_bus ? "shared by all" : "each");
  if (cluster.oversubscription > 1) text += fmt::format(", oversubscribed {:g}:1", cluster.oversubscription);
  return text;
}

std::optional<Cluster> find_cluster_preset(std::string_view name) {
  const DeviceSpec* device = find_device_preset(name);
  if (device == nullptr) return std::nullopt;
  return usual_cluster_of(*device);
}

std::vector<std::string_view> cluster_preset_names() {
  std::vector<std::string_view> names;
  for (const DeviceSpec& device : device_presets()) names.push_back(device.alias);
  return names;
}

}  // namespace tutti
