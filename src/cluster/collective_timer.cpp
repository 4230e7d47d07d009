// docs/cost-model.md gives the equations.

#include "cluster/collective_timer.hpp"

#include <algorithm>
#include <cmath>

#include "cluster/link_presets.hpp"
#include "cluster/nccl_choice.hpp"

namespace tutti {
namespace {

/// What a protocol makes of a link.
struct ProtocolEffect {
  double latency = 1;  ///< Over that of LL.
  double share = 1;    ///< Of the bandwidth.
};

template <typename LinkConstants>
ProtocolEffect effect_of(NcclProtocol protocol, const LinkConstants& link) {
  if (protocol == NcclProtocol::ll) return {1, link.ll_share};
  if (protocol == NcclProtocol::ll128) return {link.ll128_latency, link.ll128_share};
  return {link.simple_latency, 1};
}

/// The smaller of the two, with a soft corner.
double soft_min(double one, double other) { return one + other > 0 ? one * other / (one + other) : 0; }

/// Many pieces are under way on the network, so its latency and the transfer hide each other.
double with_latency(double transfer_s, double latency_s) {
  return std::sqrt(transfer_s * transfer_s + latency_s * latency_s);
}

class CollectiveTimer {
 public:
  CollectiveTimer(const Cluster& cluster, const FrameworkConstants& framework, double bytes, const Placement& placement)
      : cluster_(cluster),
        placement_(placement),
        local_(cluster.constants.nvlink),
        net_(cluster.constants.network),
        network_share_(framework.network_share),
        congestion_(framework.congestion),
        size_(bytes),
        ranks_(static_cast<double>(placement.ranks)),
        domains_(static_cast<double>(networked_domains(cluster, placement))),
        per_domain_(ranks_ / domains_),
        comm_{.generation = nccl_generation_of(cluster.device.family), .ranks = ranks_, .domains = domains_} {
    join_domain(framework.nvlink_share);
    if (crosses()) join_network();
  }

  Cost time(Collective op) {
    if (op == Collective::barrier || (op == Collective::reduce_scatter && cluster_.reduce_scatter_as_all_reduce))
      op = Collective::all_reduce;
    const bool to_each_peer = op == Collective::all_to_all || op == Collective::gather || op == Collective::scatter;
    if (!cluster_.rings_only) {
      choice_ = to_each_peer || is_point_to_point(op)
                    ? choose_for_send(comm_, to_each_peer ? size_ / ranks_ : size_)
                    : choose_for_collective(comm_, op, size_, placement_.nccl.over(cluster_.nccl));
      on_local_ = effect_of(choice_.protocol, local_);
      on_network_ = effect_of(choice_.protocol, net_);
      ramp_s_ = choice_.protocol == NcclProtocol::simple ? local_.ramp_us * 1e-6 : 0;
    }
    if (to_each_peer) return direct(has_root(op) && cluster_.shared_bus ? 1 / ranks_ : 1);
    if (is_point_to_point(op)) return send();
    switch (choice_.algorithm) {
      case NcclAlgorithm::tree:
        return tree();
      case NcclAlgorithm::nvls:
      case NcclAlgorithm::nvls_tree:
        return through_switch(op == Collective::all_reduce);
      case NcclAlgorithm::pat:
        return pat();
      case NcclAlgorithm::ring:
        break;
    }
    // A broadcast pipes the whole buffer from rank to rank. On a bus, the last rank's silence leaves room for others.
    if (has_root(op) && !cluster_.shared_bus) return ring(1, size_, 1);
    const double laps = op == Collective::all_reduce ? 2 : 1;
    return ring(laps, laps * size_ * (ranks_ - 1) / ranks_, messages_of_step());
  }

 private:
  bool crosses() const { return domains_ > 1; }

  void join_domain(double share) {
    const bool bridged = domains_ < static_cast<double>(placement_.domains);
    const GpuLink link = bridged ? GpuLink::pcie : cluster_.gpu_link;
    double gb_per_s = bridged ? cluster_.device.host_gb_per_s : cluster_.gpu_link_gb_per_s;
    // Without a switch, the links to GPUs outside the group lie idle.
    if ((link == GpuLink::nvlink || link == GpuLink::mesh) && cluster_.nvlink_domain > 2)
      gb_per_s *= std::max(per_domain_ - 1, 1.0) / static_cast<double>(cluster_.nvlink_domain - 1);
    direct_peers_ = link == GpuLink::nvlink || link == GpuLink::mesh ? std::max(per_domain_ - 1, 1.0) : 1;
    local_rate_ = gb_per_s * 1e9 * (bridged ? local_.pcie_efficiency : local_.efficiency) * share *
                  (crosses() ? local_.mixed_efficiency : 1);
    comm_.local_gb_per_s = gb_per_s;
    comm_.over_pcie = is_pcie(link) && !cluster_.host_is_device;
    comm_.has_nvls = link == GpuLink::nvswitch && local_.switch_efficiency > 0;
    comm_.has_ll128 = is_nvlink(link) || per_domain_ == 1;
    if (comm_.over_pcie && placement_.socket_sharers > 0)
      socket_rate_ = gb_per_s * 1e9 * local_.socket_efficiency * share / static_cast<double>(placement_.socket_sharers);
  }

  void join_network() {
    const NetworkPreset& kind = *find_network_preset(cluster_.network_kind);
    const Count sharers =
        cluster_.shared_bus ? std::max(placement_.job_gpus, placement_.ranks) : cluster_.gpus_per_node;
    double port_gbps = cluster_.network_gbps / static_cast<double>(sharers);
    // A card's traffic for the network passes through its own slot.
    if (is_pcie(cluster_.gpu_link) && !cluster_.host_is_device)
      port_gbps = std::min(port_gbps, 8 * cluster_.device.host_gb_per_s);
    port_rate_ = port_gbps * 1e9 / 8 * net_.efficiency;
    rails_ =
        std::min(per_domain_, placement_.domains < placement_.nodes ? most_nccl_rings
                                                                    : static_cast<double>(placement_.least_per_node));
    if (placement_.least_per_domain > 0 && placement_.domains < placement_.nodes)
      rails_ = std::min(rails_, static_cast<double>(placement_.least_per_domain));
    comm_.nics = kind.nic_gbps > 0 ? std::clamp(std::floor(rails_ * port_gbps / kind.nic_gbps), 1.0, rails_) : rails_;
    comm_.nic_gb_per_s = rails_ * port_gbps / 8 / comm_.nics;
    comm_.plugin_latency_us = kind.plugin_latency_us;
    comm_.has_ll = kind.ll_before_hopper || comm_.generation >= NcclGeneration::hopper;
    comm_.has_ll128 = comm_.has_ll128 && comm_.has_ll && kind.ll128;
  }

  /// Of one rank's share of the network.
  double port_rate(TrafficPattern pattern) const {
    return cluster_.shared_bus ? port_rate_ : port_rate_ / switch_slowdown(cluster_, placement_, pattern);
  }

  /// Of rings or trees that leave a domain on so many rails, or on fewer if the call has few channels.
  double domain_rate(TrafficPattern pattern, double rails) const {
    const double used = cluster_.rings_only ? rails : std::min(rails, choice_.channels * rails_ / comm_.nics);
    return port_rate(pattern) * used * on_network_.share * network_share_;
  }

  /// For `bytes` from each GPU, of which `between_sockets` pass between the halves of a PCIe node.
  double local_wire_s(double bytes, double between_sockets, double efficiency) const {
    return std::max(bytes / local_rate_, socket_rate_ > 0 ? between_sockets / socket_rate_ : 0) / efficiency;
  }

  /// The levels work at once, so the slower sets the pace.
  double transfer_s(const Cost& cost) const {
    return std::max(cost.wire_s[nvlink] + soft_min(cost.wire_s[nvlink], ramp_s_), cost.wire_s[network]);
  }

  double start_s() const { return local_.start_us * 1e-6; }
  double hop_s() const { return local_.hop_us * on_local_.latency * 1e-6; }
  double network_hop_s() const { return net_.latency_us * on_network_.latency * 1e-6; }
  double message_s() const { return net_.message_us * 1e-6; }

  /// On one NIC. Simple sends each step's chunk in two slices.
  double messages_of_step() const {
    if (cluster_.rings_only) return 1;
    return std::ceil(choice_.channels / comm_.nics) * (choice_.protocol == NcclProtocol::simple ? 2 : 1);
  }

  /// `volume` passes every link of rings that leave each domain once, on all its rails.
  Cost ring(double laps, double volume, double messages) const {
    Cost cost;
    if (per_domain_ > 1) {
      cost.wire_s[nvlink] = local_wire_s(volume + local_.own_step * size_ / ranks_, volume, on_local_.share);
      cost.bytes[nvlink] = volume;
    }
    const double local_hops_s = laps * (ranks_ - domains_) * hop_s();
    if (!crosses()) {
      cost.device_s = start_s() + local_hops_s + transfer_s(cost);
      return cost;
    }
    // Published steps show this in gathers and scatters, and not in all-reduces.
    const double slowest_link = laps > 1 ? 1 : 1 + congestion_ * std::log2(domains_);
    cost.wire_s[network] = slowest_link * volume / domain_rate(TrafficPattern::ring, rails_);
    cost.bytes[network] = volume / per_domain_;
    cost.bytes[nvlink] = volume - cost.bytes[network];
    const double messages_s = laps * (ranks_ - 1) * messages * message_s();
    const double latency_s = laps * (domains_ - 1) * network_hop_s() + std::max(local_hops_s, messages_s);
    cost.device_s = start_s() + with_latency(transfer_s(cost), latency_s);
    return cost;
  }

  /// Two binary trees between domains, up and down. With more than two domains, most both receive and pass on. Gives
  /// the time until the last hop runs at its rate.
  double add_trees_between_domains(double rails, double in_flight, Cost& cost) const {
    if (!crosses()) return 0;
    const double rate = domain_rate(TrafficPattern::tree, rails) * (domains_ > 2 ? net_.tree_efficiency / 2 : 1);
    cost.wire_s[network] = size_ / rate;
    cost.bytes[network] = 2 * size_ * (domains_ - 1) / ranks_;
    return 2 * std::ceil(std::log2(domains_)) * (network_hop_s() + net_.tree_fill * soft_min(size_, in_flight) / rate);
  }

  /// Within a domain the tree is a chain, whose inner ranks send both up and down.
  Cost tree() const {
    Cost cost;
    const double network_s = add_trees_between_domains(rails_, bytes_in_flight(choice_), cost);
    if (per_domain_ > 1) {
      cost.bytes[nvlink] = 2 * size_ * (per_domain_ - 1) / per_domain_;
      cost.wire_s[nvlink] = local_wire_s(per_domain_ > 2 ? 2 * size_ : size_, size_, on_local_.share);
    }
    cost.device_s = start_s() + 2 * (per_domain_ - 1) * hop_s() + network_s + transfer_s(cost);
    return cost;
  }

  /// NVLS: a rank's link to the switch carries the buffer once, and in an all-reduce also its piece of the sum.
  Cost through_switch(bool all_reduce) const {
    constexpr double most_heads = 32;
    const double in_flight = std::min(per_domain_, most_heads) * choice_.channels * local_.switch_chunk_kib * 1024;
    const double rate = local_rate_ * local_.switch_efficiency;
    Cost cost;
    const double network_s = add_trees_between_domains(std::min(rails_, most_nvls_tree_rails), in_flight, cost);
    cost.bytes[nvlink] = size_ * (all_reduce ? 1 + 1 / per_domain_ : 1);
    cost.wire_s[nvlink] = cost.bytes[nvlink] / rate;
    cost.device_s = local_.switch_us * 1e-6 + soft_min(size_, in_flight) / rate + network_s +
                    std::max(cost.wire_s[nvlink], cost.wire_s[network]);
    return cost;
  }

  /// Parallel aggregated trees: the ring's bytes in a logarithmic number of rounds, at the rate that NCCL expects.
  Cost pat() const {
    Cost cost;
    cost.bytes[network] = size_ * (ranks_ - 1) / ranks_;
    cost.wire_s[network] = cost.bytes[network] / (0.75 * domain_rate(TrafficPattern::tree, 1));
    cost.device_s = start_s() + std::ceil(std::log2(domains_)) * network_hop_s() +
                    with_latency(cost.wire_s[network], (ranks_ - 1) * message_s());
    return cost;
  }

  /// To start sends. Under Simple, sender and receiver shake hands first.
  double send_start_s() const { return start_s() + hop_s() - local_.hop_us * 1e-6; }

  /// A piece goes straight to each peer. `senders` is the share of the ranks that load a shared bus.
  Cost direct(double senders) const {
    const double piece = size_ / ranks_;
    Cost cost{.bytes = {piece * (per_domain_ - 1), piece * (ranks_ - per_domain_)}};
    double forwarded = 0;
    double latency_s = 0;
    if (crosses()) {
      forwarded = cost.bytes[network] * forwarded_share(cluster_, placement_, TrafficPattern::all_pairs);
      cost.wire_s[network] =
          senders * cost.bytes[network] / (port_rate(TrafficPattern::all_pairs) * net_.all_to_all_efficiency);
      latency_s = net_.latency_us * 1e-6 + (ranks_ - per_domain_) * message_s();
    }
    const double sent = cost.bytes[nvlink] + forwarded;
    // Each half of the node sends the other its share of all that.
    const double between_sockets = sent * per_domain_ * per_domain_ / 4 / std::max(per_domain_ - 1, 1.0);
    cost.wire_s[nvlink] = local_wire_s(sent + local_.own_step * piece, between_sockets, local_.direct_efficiency);
    cost.device_s =
        send_start_s() + local_.direct_peer_us * 1e-6 * (per_domain_ - 1) + with_latency(transfer_s(cost), latency_s);
    return cost;
  }

  Cost send() const {
    Cost cost;
    cost.bytes[crosses() ? network : nvlink] = size_;
    const double local_bytes =
        crosses() ? size_ * forwarded_share(cluster_, placement_, TrafficPattern::one_pair) : size_;
    cost.wire_s[nvlink] = local_wire_s(local_bytes * direct_peers_, local_bytes, local_.direct_efficiency);
    double latency_s = 0;
    if (crosses()) {
      // On a bus only one of the two ranks sends.
      const double rate = port_rate(TrafficPattern::one_pair) * (cluster_.shared_bus ? 2 : 1);
      cost.wire_s[network] = size_ / std::min(rate, choice_.channels * net_.channel_gb_per_s * 1e9);
      latency_s = net_.latency_us * 1e-6 + message_s();
    }
    cost.device_s = send_start_s() + with_latency(transfer_s(cost), latency_s);
    return cost;
  }

  const Cluster& cluster_;
  const Placement& placement_;
  const NvlinkConstants& local_;
  const NetworkConstants& net_;
  double network_share_;
  double congestion_;
  double size_;
  double ranks_;
  double domains_;
  double per_domain_;
  CommunicatorShape comm_;
  double rails_ = 1;         ///< Ranks of a domain whose shares of the network its rings use.
  double direct_peers_ = 1;  ///< Among which `local_rate_` is divided, where each has links of its own.

  // In bytes a second.
  double local_rate_ = 0;
  double socket_rate_ = 0;  ///< 0 if the group does not cross between the CPUs of a PCIe node.
  double port_rate_ = 0;

  // A library with plain rings leaves these as they are.
  NcclChoice choice_;
  ProtocolEffect on_local_;
  ProtocolEffect on_network_;
  double ramp_s_ = 0;
};

}  // namespace

Cost time_on_links(const Cluster& cluster, const FrameworkConstants& framework, Collective op, double bytes,
                   const Placement& placement) {
  return CollectiveTimer(cluster, framework, bytes, placement).time(op);
}

}  // namespace tutti
