// The fastest of all algorithms and protocols, where NCCL goes by an estimate of its own. Stored files depend on these
// formulas, so they do not change.

#include "cluster/version_1_collectives.hpp"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

/// A way to carry out a collective, before a protocol is chosen.
struct Route {
  double local_us = 0;    ///< Latency of the start and the hops within domains.
  double network_us = 0;  ///< Latency of the hops between them.
  PerLink wire_s{};
  PerLink bytes{};
  bool direct = false;  ///< Sends and receives, which cross the network in one way only.
};

/// LL and LL128 send flags among the data, which saves latency and costs bandwidth.
struct Protocol {
  double latency = 1;  ///< Over that of LL.
  double share = 1;    ///< Of the bandwidth.
};

class Version1Timer {
 public:
  Version1Timer(const Cluster& cluster, const FrameworkConstants& framework, Collective op, double bytes,
                const Placement& placement)
      : cluster_(cluster),
        local_(cluster.constants.nvlink),
        net_(cluster.constants.network),
        size_(bytes),
        ranks_(static_cast<double>(placement.ranks)),
        domains_(static_cast<double>(networked_domains(cluster, placement))),
        per_domain_(ranks_ / domains_),
        local_rate_(cluster.gpu_link_gb_per_s * 1e9 * local_.efficiency * framework.nvlink_share),
        switch_rate_(local_rate_ * local_.switch_efficiency) {
    if (!crosses()) return;
    local_rate_ *= local_.mixed_efficiency;
    port_rate_ = network_rate_of_rank(placement, op);

    const double rails = placement.domains < placement.nodes
                             ? per_domain_
                             : std::min(per_domain_, static_cast<double>(placement.least_per_node));
    domain_rate_ = port_rate_ * rails * framework.network_share;
  }

  Cost time(Collective op) const {
    switch (op) {
      case Collective::all_reduce:
      case Collective::barrier:
        return all_reduce();
      case Collective::reduce_scatter:
        return cluster_.reduce_scatter_as_all_reduce ? all_reduce() : best_protocol(ring(1));
      case Collective::all_gather:
        return best_protocol(ring(1));
      case Collective::broadcast:
      case Collective::reduce:
        return best_protocol(chain());
      case Collective::all_to_all:
        return direct(1);
      case Collective::gather:
      case Collective::scatter:
        return direct(cluster_.shared_bus ? 1 / ranks_ : 1);
      case Collective::send:
      case Collective::recv:
        break;
    }
    return send();
  }

 private:
  bool crosses() const { return domains_ > 1; }

  double network_rate_of_rank(const Placement& placement, Collective op) const {
    const double line_rate = cluster_.network_gbps * 1e9 / 8 * net_.efficiency;
    if (cluster_.shared_bus) return line_rate / static_cast<double>(std::max(placement.job_gpus, placement.ranks));
    const TrafficPattern pattern = is_point_to_point(op)          ? TrafficPattern::one_pair
                                   : op == Collective::all_to_all ? TrafficPattern::all_pairs
                                                                  : TrafficPattern::ring;
    return line_rate / static_cast<double>(cluster_.gpus_per_node) / switch_slowdown(cluster_, placement, pattern);
  }

  /// `volume` passes every link of rings that leave each domain once, on all its rails.
  Route around(double laps, double volume) const {
    const double hops = laps * (ranks_ - 1);
    Route route{.local_us = local_.start_us};
    if (per_domain_ > 1) {
      route.wire_s[nvlink] = (volume + local_.own_step * size_ / ranks_) / local_rate_;
      route.bytes[nvlink] = volume;
    }
    if (!crosses()) {
      route.local_us += hops * local_.hop_us;
      return route;
    }
    const double network_hops = laps * (domains_ - 1);
    route.local_us += (hops - network_hops) * local_.hop_us;
    route.network_us = network_hops * net_.latency_us + hops * net_.message_us;
    route.wire_s[network] = volume / domain_rate_;
    route.bytes[network] = volume / per_domain_;
    route.bytes[nvlink] = volume - route.bytes[network];
    return route;
  }

  Route ring(double laps) const { return around(laps, laps * size_ * (ranks_ - 1) / ranks_); }

  /// The whole buffer is piped from rank to rank. On a bus, the last rank's silence leaves room for the others.
  Route chain() const { return cluster_.shared_bus ? ring(1) : around(1, size_); }

  /// Two binary trees between domains, up and down. With more than two domains, most both receive and pass on.
  Route tree_between_domains() const {
    Route route;
    if (!crosses()) return route;
    route.network_us = 2 * std::ceil(std::log2(domains_)) * (net_.latency_us + net_.message_us);
    route.wire_s[network] = size_ / domain_rate_ * (domains_ > 2 ? 2 / net_.tree_efficiency : 1);
    route.bytes[network] = 2 * size_ * (domains_ - 1) / ranks_;
    return route;
  }

  /// Within a domain the tree is a chain.
  Route tree() const {
    Route route = tree_between_domains();
    route.local_us = local_.start_us + 2 * (per_domain_ - 1) * local_.hop_us;
    if (per_domain_ > 1) {
      route.bytes[nvlink] = 2 * size_ * (per_domain_ - 1) / per_domain_;
      route.wire_s[nvlink] = 2 * size_ / local_rate_;
    }
    return route;
  }

  /// NVLS: each rank sends its buffer to the switch once, and then its piece of the sum.
  Cost through_switch() const {
    Route route = tree_between_domains();
    route.bytes[nvlink] = size_ * (1 + 1 / per_domain_);
    route.wire_s[nvlink] = route.bytes[nvlink] / switch_rate_ * (domains_ > 2 ? 2 : 1);
    route.local_us = local_.switch_us;
    return finish(route, {}, {net_.simple_latency, 1});
  }

  Cost all_reduce() const {
    Cost best = best_protocol(ring(2));
    if (cluster_.rings_only) return best;
    if (crosses()) best = faster(best, best_protocol(tree()));
    if (local_.switch_efficiency > 0 && per_domain_ > 2) best = faster(best, through_switch());
    return best;
  }

  /// A piece goes straight to each peer. `senders` is the share of the ranks that load a shared bus.
  Cost direct(double senders) const {
    Route route{.local_us = local_.start_us + local_.direct_peer_us * (per_domain_ - 1), .direct = true};
    const double piece = size_ / ranks_;
    route.bytes = {piece * (per_domain_ - 1), piece * (ranks_ - per_domain_)};
    route.wire_s[nvlink] = (route.bytes[nvlink] + local_.own_step * piece) / (local_rate_ * local_.direct_efficiency);

    if (crosses()) {
      route.wire_s[network] = senders * route.bytes[network] / (port_rate_ * net_.all_to_all_efficiency);
      route.network_us = net_.latency_us + net_.message_us * (ranks_ - per_domain_);
    }
    return best_protocol(route);
  }

  Cost send() const {
    Route route{
        .local_us = local_.start_us, .network_us = crosses() ? net_.latency_us + net_.message_us : 0, .direct = true};
    const Link link = crosses() ? network : nvlink;
    route.bytes[link] = size_;
    // On a bus only one of the two ranks sends.
    const double rate = crosses() ? std::min(port_rate_ * (cluster_.shared_bus ? 2 : 1), net_.channel_gb_per_s * 1e9)
                                  : local_rate_ * local_.direct_efficiency;
    route.wire_s[link] = size_ / rate;
    return best_protocol(route);
  }

  Cost best_protocol(const Route& route) const {
    if (cluster_.rings_only) return finish(route, {}, {});
    const auto on_network = [&](Protocol protocol) { return route.direct ? Protocol{} : protocol; };
    const Cost ll = finish(route, {1, local_.ll_share}, on_network({1, net_.ll_share}));
    const Cost ll128 =
        finish(route, {local_.ll128_latency, local_.ll128_share}, on_network({net_.ll128_latency, net_.ll128_share}));
    const Cost simple = finish(route, {local_.simple_latency, 1}, on_network({net_.simple_latency, 1}));
    return faster(faster(ll, ll128), simple);
  }

  /// The levels work at once, so the slower sets the pace. Many pieces are under way on the network, so its latency
  /// and the transfer hide each other.
  static Cost finish(const Route& route, Protocol local, Protocol remote) {
    const PerLink wire_s{route.wire_s[nvlink] / local.share, route.wire_s[network] / remote.share};
    const double transfer_s = std::max(wire_s[nvlink], wire_s[network]);
    const double network_s = route.network_us * remote.latency * 1e-6;
    return {
        .device_s = route.local_us * local.latency * 1e-6 + std::sqrt(transfer_s * transfer_s + network_s * network_s),
        .wire_s = wire_s,
        .bytes = route.bytes};
  }

  static Cost faster(const Cost& one, const Cost& other) { return other.device_s < one.device_s ? other : one; }

  const Cluster& cluster_;
  const NvlinkConstants& local_;
  const NetworkConstants& net_;
  double size_;
  double ranks_;
  double domains_;
  double per_domain_;
  // In bytes a second.
  double local_rate_;
  double switch_rate_;
  double port_rate_ = 0;  ///< Of one rank's share of the network.

  double domain_rate_ = 0;  ///< Of rings and trees on all rails of a domain, at the pace of their slowest hop.
};

}  // namespace

Cost version_1_time_on_links(const Cluster& cluster, const FrameworkConstants& framework, Collective op, double bytes,
                             const Placement& placement) {
  return Version1Timer(cluster, framework, op, bytes, placement).time(op);
}

}  // namespace tutti
