#include "cluster/cluster.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cluster/cluster_options.hpp"
#include "cluster/presets.hpp"
#include "cluster/timed_kernels.hpp"

namespace tutti {
namespace {

// Sixteen lanes, in one direction.
constexpr double pcie_5_gb_per_s = 64;
constexpr double pcie_6_gb_per_s = 128;

struct ClusterTrait {
  std::string_view name;
  Given<bool> ClusterTraitOptions::* given;
  bool Cluster::* member;
};

constexpr auto cluster_traits = std::to_array<ClusterTrait>({
    {"shared_bus", &ClusterTraitOptions::shared_bus, &Cluster::shared_bus},
    {"rings_only", &ClusterTraitOptions::rings_only, &Cluster::rings_only},
    {"reduce_scatter_as_all_reduce", &ClusterTraitOptions::reduce_scatter_as_all_reduce,
     &Cluster::reduce_scatter_as_all_reduce},
    {"staged_collectives", &ClusterTraitOptions::staged_collectives, &Cluster::staged_collectives},
    {"host_is_device", &ClusterTraitOptions::host_is_device, &Cluster::host_is_device},
    {"pcie_between_domains", &ClusterTraitOptions::pcie_between_domains, &Cluster::pcie_between_domains},
    {"version_1_collectives", &ClusterTraitOptions::version_1_collectives, &Cluster::version_1_collectives},
});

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
                  .gpu_link = device.gpu_link,
                  .gpu_link_gb_per_s = device.gpu_link_gb_per_s,
                  .nvlink_domain = device.nvlink_domain,
                  .network_gbps = device.network_gbps,
                  .topology = find_network_preset(device.network)->topology,
                  .constants = preset_constants(device, *find_network_preset(device.network))};
  apply_backend_traits(device, cluster);
  return cluster;
}

const DeviceSpec* given_device(const ClusterOptions& given, OptionReader& in) {
  if (!given.device) return nullptr;
  if (const DeviceSpec* device = find_device_preset(*given.device)) return device;
  std::vector<std::string_view> names;
  for (const DeviceSpec& device : device_presets()) names.push_back(device.name);
  in.refuse("device", fmt::format("must be one of {}; describe any other in a cluster file", join(names, ", ")));
  return nullptr;
}

Constants preset_links_of(const Cluster& cluster) {
  DeviceSpec device = cluster.device;
  device.gpu_link = cluster.gpu_link;
  Constants constants{};
  set_preset_links(device, *find_network_preset(cluster.network_kind), constants);
  return constants;
}

/// Constants of those formulas do not mix with the presets'.
void leave_version_1_collectives(Cluster& cluster, Warnings& warnings) {
  if (!std::exchange(cluster.version_1_collectives, false)) return;
  warnings.add(
      fmt::format("cluster {} has the links of a file of version 1; the presets' replace them all", cluster.name));
  const Constants preset = preset_links_of(cluster);
  cluster.constants.nvlink = preset.nvlink;
  cluster.constants.network = preset.network;
}

void forget_calibration(Cluster& cluster, std::string_view part, Warnings& warnings) {
  if (cluster.calibrated_on.empty()) return;
  warnings.add(fmt::format("cluster {} was calibrated with another {}; the preset's constants replace that part",
                           cluster.name, part));
  cluster.calibrated_on.clear();
  cluster.calibration_runs = 0;
  cluster.calibration_error.reset();
}

void change_device(Cluster& cluster, const DeviceSpec& device, Warnings& warnings) {
  forget_calibration(cluster, "device", warnings);
  if (const auto timed = std::exchange(cluster.timed_kernels, nullptr)) warnings.add(timed->unused_on(device.name));
  leave_version_1_collectives(cluster, warnings);
  const NetworkConstants network = cluster.constants.network;
  if (cluster.name == cluster.device.alias) cluster.name = device.alias;
  cluster.device = device;
  cluster.gpu_link = device.gpu_link;
  cluster.gpu_link_gb_per_s = device.gpu_link_gb_per_s;
  if (cluster.host_is_device != (device.family == "cpu")) apply_backend_traits(device, cluster);
  cluster.constants = preset_constants(device, *find_network_preset(cluster.network_kind));
  cluster.constants.network = network;
}

void change_network(Cluster& cluster, const NetworkPreset& network, Warnings& warnings) {
  forget_calibration(cluster, "network", warnings);
  leave_version_1_collectives(cluster, warnings);
  if (cluster.topology == find_network_preset(cluster.network_kind)->topology) cluster.topology = network.topology;
  cluster.network_kind = network.name;
  cluster.constants.network = preset_links_of(cluster).network;
}

void change_gpu_link(Cluster& cluster, const ClusterOptions& given, Warnings& warnings) {
  forget_calibration(cluster, "link between GPUs", warnings);
  leave_version_1_collectives(cluster, warnings);
  const DeviceSpec& device = cluster.device;
  if (!is_pcie(*given.gpu_link) && is_pcie(device.gpu_link) && !given.gpu_link_gb_per_s) {
    given.gpu_link.reject(
        fmt::format("{} usually has PCIe alone: give that link's bandwidth too (gpu_link_gb_per_s)", device.name));
  }
  cluster.gpu_link = *given.gpu_link;
  cluster.gpu_link_gb_per_s =
      is_pcie(cluster.gpu_link) ? std::min(device.host_gb_per_s, pcie_5_gb_per_s) : device.gpu_link_gb_per_s;
  if (is_pcie(cluster.gpu_link)) cluster.nvlink_domain = std::min(cluster.nvlink_domain, cluster.gpus_per_node);
  cluster.constants.nvlink = preset_links_of(cluster).nvlink;
}

void apply_shape(const ClusterOptions& given, Cluster& cluster) {
  const Count peers = cluster.nvlink_domain - 1;
  if (given.gpus_per_node) {
    if (cluster.nvlink_domain == cluster.gpus_per_node) cluster.nvlink_domain = *given.gpus_per_node;
    cluster.gpus_per_node = *given.gpus_per_node;
  }
  const auto take = [](const auto& option, auto& member) { member = option.value_or(member); };
  take(given.gpu_link_gb_per_s, cluster.gpu_link_gb_per_s);
  take(given.nvlink_domain, cluster.nvlink_domain);
  // A mesh has one link to each peer, and those to GPUs that a smaller node lacks lie idle.
  if (cluster.gpu_link == GpuLink::mesh && !given.gpu_link_gb_per_s && cluster.nvlink_domain <= peers)
    cluster.gpu_link_gb_per_s *=
        static_cast<double>(std::max<Count>(cluster.nvlink_domain - 1, 1)) / static_cast<double>(peers);
  take(given.network_gbps, cluster.network_gbps);
  take(given.topology, cluster.topology);
  for (std::size_t tier = 0; tier < cluster.switches.size(); ++tier) {
    take(given.switches[tier].nodes, cluster.switches[tier].nodes);
    take(given.switches[tier].oversubscription, cluster.switches[tier].oversubscription);
  }
  take(given.max_gpus, cluster.max_gpus);
  if (given.placement) cluster.scattered = placement_names[*given.placement] == "scattered";
  take(given.segment, cluster.segment_nodes);
  take(given.nccl_algo, cluster.nccl.algorithms);
  take(given.nccl_proto, cluster.nccl.protocols);
  take(given.pxn, cluster.pxn);
}

/// The rules between options.
void check_shape(const ClusterOptions& given, const Cluster& cluster, OptionReader& in) {
  const auto note = [&](const auto& option, const std::string& rule) {
    in.note(option ? fmt::format("{}: {}", option.citation(), rule) : rule);
  };
  if (cluster.nvlink_domain % cluster.gpus_per_node != 0 && cluster.gpus_per_node % cluster.nvlink_domain != 0) {
    note(given.nvlink_domain,
         fmt::format("an NVLink domain of {} GPUs must be whole nodes of {} GPUs, or divide one: see --nvlink-domain",
                     cluster.nvlink_domain, cluster.gpus_per_node));
  }
  if (is_pcie(cluster.gpu_link) && !cluster.device.is_cpu()) {
    if (cluster.gpu_link_gb_per_s > pcie_6_gb_per_s) {
      note(given.gpu_link_gb_per_s, fmt::format("PCIe carries at most {:g} GB/s, but gpu_link_gb_per_s is {:g}",
                                                pcie_6_gb_per_s, cluster.gpu_link_gb_per_s));
    }
    if (cluster.nvlink_domain > cluster.gpus_per_node) {
      note(given.nvlink_domain, fmt::format("PCIe joins the GPUs of one node, which has {}, but nvlink_domain is {}",
                                            cluster.gpus_per_node, cluster.nvlink_domain));
    }
  }
  const auto& [leaf, spine] = cluster.switches;
  if ((spine.oversubscription > 1 || spine.nodes > 1) && (spine.nodes <= leaf.nodes || spine.nodes % leaf.nodes != 0)) {
    note(given.switches[1].nodes,
         fmt::format("a spine must hold two or more whole leaves of {}, but holds {}: see --nodes-per-spine",
                     counted(leaf.nodes, "node"), counted(spine.nodes, "node")));
  }
  if (const Count most = ceil_div(cluster.nvlink_domain, cluster.gpus_per_node); cluster.segment_nodes > most) {
    note(given.segment, fmt::format("a segment of {} nodes must lie within an NVLink domain, which has {}",
                                    cluster.segment_nodes, counted(most, "node")));
  }
}

void warn_of_idle_options(const ClusterOptions& given, const Cluster& cluster, Warnings& warnings) {
  for (const Given<NcclList>* list : {&given.nccl_algo, &given.nccl_proto}) {
    if (!*list || !(*list)->is_set() || !(cluster.rings_only || cluster.version_1_collectives)) continue;
    warnings.add(fmt::format("{} has no effect: the cluster has {}", list->citation(),
                             cluster.rings_only ? "rings_only" : "version_1_collectives"));
  }
}

std::string describe_switches(const Cluster& cluster) {
  std::string text;
  if (cluster.topology != find_network_preset(cluster.network_kind)->topology)
    text += fmt::format(", {}", topology_names[static_cast<std::size_t>(cluster.topology)]);
  bool oversubscribed = false;
  for (const SwitchTier& tier : cluster.switches) {
    if (tier.oversubscription == 1) continue;
    text += fmt::format(", oversubscribed {:g}:1 above {}", tier.oversubscription, counted(tier.nodes, "node"));
    oversubscribed = true;
  }
  if (oversubscribed) text += cluster.scattered ? ", scattered" : ", packed";
  return text + (cluster.pxn ? "" : ", no PXN");
}

}  // namespace

std::span<const OptionSpec> cluster_option_specs() { return specs_of<read_cluster_options>(); }
std::span<const OptionSpec> cluster_switch_specs() { return specs_of<read_cluster_trait_options>(); }

Cluster make_cluster(const Options& options, std::optional<Cluster> base, Warnings& warnings,
                     const DeviceSpec* device) {
  OptionReader in(options);
  const ClusterOptions given = read_cluster_options(in);
  const ClusterTraitOptions traits = read_cluster_trait_options(in);
  if (device == nullptr) device = given_device(given, in);
  if (given.cluster && !base) {
    base = find_cluster_preset(*given.cluster);
    if (!base) in.refuse("cluster", fmt::format("must be one of {}", join(cluster_preset_names(), ", ")));
  }
  in.finish();
  if (!base && device == nullptr) {
    warnings.add("neither --cluster nor --device is given: assuming H100 SXM");
    device = find_device_preset("h100");
  }
  Cluster cluster = base ? *std::move(base) : usual_cluster_of(*device);
  if (device != nullptr && (is_preset(*device) ? device->name != cluster.device.name : *device != cluster.device))
    change_device(cluster, *device, warnings);
  if (given.network && (*given.network)->name != cluster.network_kind)
    change_network(cluster, **given.network, warnings);
  if (given.gpu_link && *given.gpu_link != cluster.gpu_link) change_gpu_link(cluster, given, warnings);
  if (!traits.version_1_collectives.value_or(true)) leave_version_1_collectives(cluster, warnings);
  const double stated_gbps = cluster.network_gbps;
  apply_shape(given, cluster);
  for (const ClusterTrait& trait : cluster_traits)
    cluster.*trait.member = (traits.*trait.given).value_or(cluster.*trait.member);
  check_shape(given, cluster, in);
  in.finish();
  warn_of_idle_options(given, cluster, warnings);
  if (!cluster.calibrated_on.empty() && cluster.network_gbps != stated_gbps) {
    warnings.add(fmt::format(
        "cluster {} was calibrated at {:g} Gbit/s; the share of the line rate found there now applies to {:g}",
        cluster.name, stated_gbps, cluster.network_gbps));
  }
  return cluster;
}

Options options_of(const Cluster& cluster) {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  const auto& [leaf, spine] = cluster.switches;
  Options options{{"device", cluster.device.name},
                  {"gpus_per_node", text(cluster.gpus_per_node)},
                  {"gpu_link", gpu_link_names[static_cast<std::size_t>(cluster.gpu_link)]},
                  {"gpu_link_gb_per_s", text(cluster.gpu_link_gb_per_s)},
                  {"nvlink_domain", text(cluster.nvlink_domain)},
                  {"network", cluster.network_kind},
                  {"network_gbps", text(cluster.network_gbps)},
                  {"topology", topology_names[static_cast<std::size_t>(cluster.topology)]},
                  {"nodes_per_switch", text(leaf.nodes)},
                  {"oversubscription", text(leaf.oversubscription)},
                  {"nodes_per_spine", text(spine.nodes)},
                  {"spine_oversubscription", text(spine.oversubscription)},
                  {"max_gpus", text(cluster.max_gpus)},
                  {"placement", placement_names[cluster.scattered ? 1 : 0]},
                  {"segment", text(cluster.segment_nodes)},
                  {"nccl_algo", nccl_algorithms_text(cluster.nccl.algorithms)},
                  {"nccl_proto", nccl_protocols_text(cluster.nccl.protocols)},
                  {"pxn", text(cluster.pxn)}};
  for (const ClusterTrait& trait : cluster_traits) options.set(trait.name, text(cluster.*trait.member));
  return options;
}

void require_room_for(const Cluster& cluster, Count gpus) {
  if (cluster.max_gpus > 0 && gpus > cluster.max_gpus) {
    fail("the job takes {} GPUs, but cluster {} has {}", with_commas(gpus), cluster.name,
         with_commas(cluster.max_gpus));
  }
  if (cluster.network_gbps == 0 && gpus > joined_gpus(cluster)) {
    fail("the job takes {} GPUs, but cluster {} has no network and an NVLink domain of {}: give --network-gbps",
         with_commas(gpus), cluster.name, joined_gpus(cluster));
  }
  const Count nodes = ceil_div(gpus, cluster.gpus_per_node);
  const bool fills_racks = cluster.segment_nodes * cluster.gpus_per_node == cluster.nvlink_domain;
  if (cluster.segment_nodes > 0 && !fills_racks && nodes > cluster.segment_nodes &&
      nodes % cluster.segment_nodes != 0) {
    fail("the job takes {} nodes, which are not whole segments of {}: change --segment", with_commas(nodes),
         cluster.segment_nodes);
  }
}

std::string describe(const Cluster& cluster) {
  std::string text = fmt::format("nodes of {} {}", cluster.gpus_per_node, cluster.device.name);
  if (cluster.gpu_link != cluster.device.gpu_link || (!is_nvlink(cluster.gpu_link) && cluster.gpus_per_node > 1))
    text += fmt::format(" on {}", gpu_link_names[static_cast<std::size_t>(cluster.gpu_link)]);
  if (cluster.nvlink_domain != cluster.gpus_per_node) {
    text += fmt::format(", {}domains of {}", is_nvlink(cluster.gpu_link) ? "NVLink " : "", cluster.nvlink_domain);
  }
  if (cluster.network_gbps == 0) {
    text += ", no network";
  } else {
    text += fmt::format(", {:g} Gbit/s {} {}{}", cluster.network_gbps, cluster.network_kind,
                        cluster.shared_bus ? "shared by all" : "each", describe_switches(cluster));
  }
  if (cluster.nccl.algorithms.is_set()) text += ", NCCL_ALGO=" + nccl_algorithms_text(cluster.nccl.algorithms);
  if (cluster.nccl.protocols.is_set()) text += ", NCCL_PROTO=" + nccl_protocols_text(cluster.nccl.protocols);
  if (cluster.timed_kernels) text += ", " + counted(std::ssize(cluster.timed_kernels->all()), "timed kernel");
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
