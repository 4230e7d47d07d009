#include "cluster/nccl_choice.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tutti {
namespace {

using ByProtocol = std::array<double, 3>;
using ByDomains = std::array<double, 3>;  ///< One, two, or more.

/// In GB/s. All but `ll` are for one channel.
struct GenerationRates {
  double channel;  ///< What the search settles on over NVLink.
  double ll;       ///< The most under LL within a domain.
  double ring_ll128;
  ByDomains tree;
  ByDomains tree_ll128;
  double nvls_efficiency = 0;
  double nvls_head = 0;
  ByDomains nvls_tree{};
  double nvls_channels = 0;
};

// clang-format off
constexpr std::array<GenerationRates, 4> generation_rates{{
  {.channel = 20, .ll = 39,   .ring_ll128 = 20,   .tree = {26.5, 18.5, 10},   .tree_ll128 = {20, 20, 20}},
  {.channel = 20, .ll = 87.7, .ring_ll128 = 20,   .tree = {24, 23.6, 17.8},   .tree_ll128 = {20, 20, 20}},
  {.channel = 30, .ll = 141,  .ring_ll128 = 36.7, .tree = {38.7, 41.4, 36},   .tree_ll128 = {36.7, 36.7, 29},
   .nvls_efficiency = 0.85, .nvls_head = 60, .nvls_tree = {0, 57.7, 45.5}, .nvls_channels = 16},
  {.channel = 45, .ll = 282,  .ring_ll128 = 40,   .tree = {70, 42.8, 24},     .tree_ll128 = {55.6, 31.67, 20},
   .nvls_efficiency = 0.74, .nvls_head = 90, .nvls_tree = {0, 96, 80}, .nvls_channels = 32},
}};

/// Tenths of its bandwidth that NCCL expects of a tree, by protocol and by the size's power of two from 64 bytes.
constexpr std::array<std::array<std::uint8_t, 23>, 3> tree_tenths{{
  {10, 10, 10, 10,  9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10},
  {10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9,  9,  9, 10, 10},
  { 9,  9,  9,  9,  9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7,  7,  8,  9,  9},
}};
// clang-format on

/// In microseconds.
struct AlgorithmLatencies {
  ByProtocol base;
  ByProtocol nvlink_hop;
  ByProtocol pcie_hop;
  ByProtocol network_hop;
};
constexpr AlgorithmLatencies ring_latencies{{6.6, 14, 8.4}, {0.6, 1.9, 3.4}, {1, 2.5, 5.7}, {2.7, 4, 14}};
constexpr AlgorithmLatencies tree_latencies{{6.8, 14, 8.4}, {0.6, 1.25, 4}, {1, 1.9, 4}, {5, 8.5, 14}};
constexpr double nvls_us = 25;
constexpr double nvls_tree_hop_us = 20.9;

constexpr double usable_of_local_link = 0.8;  // 20 of an NVLink's 25 GB/s.
constexpr double usable_of_nic = 0.96;        // 48 of 50 GB/s.
constexpr double most_channels = 32;
constexpr double never_us = std::numeric_limits<double>::infinity();

double next_power_of_two(double number) { return std::exp2(std::ceil(std::log2(number))); }

/// The rings that NCCL's search finds, and its estimate of each way to use them.
class Tuner {
 public:
  explicit Tuner(const CommunicatorShape& comm)
      : comm_(comm),
        rates_(generation_rates[static_cast<std::size_t>(comm.generation)]),
        per_domain_(comm.ranks / comm.domains),
        column_(static_cast<std::size_t>(std::min(comm.domains, 3.0)) - 1),
        local_(comm.local_gb_per_s * usable_of_local_link),
        nic_(comm.nic_gb_per_s * usable_of_nic) {
    if (!crosses()) {
      bus_ = local_;
      rings_ = std::clamp(std::round(local_ / rates_.channel), 1.0, most_nccl_rings);
      return;
    }
    bus_ = per_domain_ > 1 ? std::min(local_, comm.nics * nic_) : nic_;
    // A fast ring is split in two, unless a recent GPU has enough of them.
    const bool split = nic_ >= 25 && (comm.generation < NcclGeneration::hopper || comm.nics <= 4);
    rings_ = comm.nics * (split ? 2 : 1);
  }

  double channels() const { return std::min(2 * rings_, most_channels); }
  double nvls_channels() const { return rates_.nvls_channels; }

  double ring_us(Collective op, NcclProtocol protocol, double bytes) const {
    const auto p = static_cast<std::size_t>(protocol);
    const bool simple = protocol == NcclProtocol::simple;
    const double rate =
        ByProtocol{std::min(ll_rate(), bus_ / 2), std::min(bus_ * 0.92, rings_ * rates_.ring_ll128), bus_}[p];
    // With one rank in a node, nothing hides the network's latency.
    const double network_us = with_plugin((per_domain_ > 1 ? ring_latencies : tree_latencies).network_hop[p], simple);
    double hop_us = local_hop_us(ring_latencies, p);
    if (has_root(op)) return ring_latencies.base[p] + (crosses() ? network_us : hop_us) + bytes / 1e3 / rate;
    if (crosses()) hop_us = std::max(hop_us, simple ? 3.0 : 1.0);
    const double laps = op == Collective::all_reduce ? 2 : 1;
    double latency_us =
        ring_latencies.base[p] + laps * ((comm_.ranks - comm_.domains) * hop_us + (comm_.domains - 1) * network_us);
    if (simple && crosses() && laps == 2 && bytes >= 64 * channels() * comm_.ranks)
      latency_us *= comm_.generation == NcclGeneration::volta ? 1.9 : 1.4;
    return latency_us + laps * ring_bytes(bytes) / 1e3 / rate;
  }

  double tree_us(NcclProtocol protocol, double bytes) const {
    const auto p = static_cast<std::size_t>(protocol);
    // Between two nodes each tree sends one way only, which leaves the network room for twice the rate.
    const double bus = comm_.domains == 2 && per_domain_ > 1 ? std::min(local_, 2 * bus_) : bus_;
    const double full = std::min(bus * 0.92, rings_ * rates_.tree[column_]);
    const double ll128 = std::min(full * (crosses() ? 120.0 / 128 : 7.0 / 9), rings_ * rates_.tree_ll128[column_]);
    double rate = ByProtocol{std::min(full / 3.8, ll_rate()), ll128, full}[p] / 2;
    const auto doublings = static_cast<std::size_t>(std::ilogb(std::max(bytes / 64, 1.0)));
    if (doublings < tree_tenths[p].size()) rate *= tree_tenths[p][doublings] / 10.0;
    const double network_us = with_plugin(tree_latencies.network_hop[p], protocol == NcclProtocol::simple);
    return tree_latencies.base[p] + 2 * ((per_domain_ - 1) * local_hop_us(tree_latencies, p) + depth() * network_us) +
           bytes / 1e3 / rate;
  }

  double nvls_us_of(Collective op, double bytes) const {
    if (!comm_.has_nvls || rates_.nvls_efficiency == 0 || per_domain_ <= 2) return never_us;
    const double heads = std::min(crosses() ? comm_.nics : per_domain_, most_nvls_tree_rails);
    if (heads < 2 || (crosses() && op != Collective::all_reduce)) return never_us;
    // The search's coarse steps leave 40 of the 45 GB/s that a Hopper head could have.
    const double head =
        std::min(local_ / heads * 40 / 45, rates_.nvls_head) * rates_.nvls_efficiency * (heads - 1) / heads;
    if (op != Collective::all_reduce) return nvls_us + bytes / 1e3 / (heads * head * (per_domain_ - 1) / per_domain_);
    const double rate =
        crosses() ? std::min({2 * head, nic_ * (comm_.domains == 2 ? 2 : 1), rates_.nvls_tree[column_]}) : 2 * head;
    return nvls_us + 2 * depth() * with_plugin(nvls_tree_hop_us, true) + 2 * ring_bytes(bytes) / 1e3 / (heads * rate);
  }

  double pat_us(double bytes) const {
    if (per_domain_ > 1) return never_us;
    return 8 + depth() * with_plugin(14, true) / 3.5 + 2.8 * comm_.ranks + bytes / 1e3 / (0.75 * bus_);
  }

 private:
  bool crosses() const { return comm_.domains > 1; }
  double depth() const { return std::ilogb(comm_.domains); }
  double ring_bytes(double bytes) const { return bytes * (comm_.ranks - 1) / comm_.ranks; }
  /// Across nodes the host's CPU sets it. These are the figures for Intel's.
  double ll_rate() const { return ByDomains{rates_.ll, 39, 20.4}[column_]; }
  /// Simple also waits for a flush.
  double with_plugin(double hop_us, bool simple) const { return hop_us + comm_.plugin_latency_us * (simple ? 2 : 1); }
  double local_hop_us(const AlgorithmLatencies& latencies, std::size_t protocol) const {
    return (comm_.over_pcie ? latencies.pcie_hop : latencies.nvlink_hop)[protocol];
  }

  const CommunicatorShape& comm_;
  const GenerationRates& rates_;
  double per_domain_;
  std::size_t column_;
  // In GB/s.
  double local_;
  double nic_;
  double bus_ = 0;
  double rings_ = 1;
};

/// A channel is used only if each of its threads gets enough to do.
double least_bytes_of_channel(const NcclChoice& choice, double ranks) {
  if (choice.protocol == NcclProtocol::simple) return 512 * 64;
  if (choice.protocol == NcclProtocol::ll128) return 640 * 8;
  return 512 * 8 * (choice.algorithm == NcclAlgorithm::ring ? ranks : 1);
}

}  // namespace

NcclGeneration nccl_generation_of(std::string_view family) {
  if (family == "hopper") return NcclGeneration::hopper;
  if (family == "blackwell") return NcclGeneration::blackwell;
  return family == "volta" ? NcclGeneration::volta : NcclGeneration::ampere;
}

NcclChoice choose_for_collective(const CommunicatorShape& comm, Collective op, double bytes,
                                 const NcclEnvironment& environment) {
  using enum NcclAlgorithm;
  const Tuner tuner(comm);
  NcclChoice best;
  double best_us = never_us;
  const auto consider = [&](NcclAlgorithm algorithm, NcclProtocol protocol, double estimate_us) {
    const bool is_default =
        protocol == NcclProtocol::simple || (protocol == NcclProtocol::ll ? comm.has_ll : comm.has_ll128);
    if (!(environment.protocols.is_set() ? environment.protocols.allows(op, protocol) : is_default)) return;
    if (estimate_us >= best_us) return;
    best = {algorithm, protocol};
    best_us = estimate_us;
  };
  const auto allowed = [&](NcclAlgorithm algorithm) { return environment.algorithms.allows(op, algorithm); };
  constexpr std::array protocols{NcclProtocol::ll, NcclProtocol::ll128, NcclProtocol::simple};
  if (op == Collective::all_reduce && allowed(tree)) {
    for (const NcclProtocol protocol : protocols) consider(tree, protocol, tuner.tree_us(protocol, bytes));
  }
  const NcclAlgorithm through_switch = comm.domains > 1 ? nvls_tree : nvls;
  if (!has_root(op) && allowed(through_switch))
    consider(through_switch, NcclProtocol::simple, tuner.nvls_us_of(op, bytes));
  if (!has_root(op) && op != Collective::all_reduce && allowed(pat))
    consider(pat, NcclProtocol::simple, tuner.pat_us(bytes));
  if (allowed(ring) || best_us == never_us) {
    for (const NcclProtocol protocol : protocols) consider(ring, protocol, tuner.ring_us(op, protocol, bytes));
  }
  best.channels = best.algorithm == through_switch
                      ? tuner.nvls_channels()
                      : std::clamp(std::floor(bytes / least_bytes_of_channel(best, comm.ranks)), 1.0, tuner.channels());
  return best;
}

NcclChoice choose_for_send(const CommunicatorShape& comm, double bytes) {
  NcclChoice choice{.protocol = bytes <= 16384 && comm.has_ll ? NcclProtocol::ll : NcclProtocol::simple};
  if (comm.domains == 1) return choice;
  // A peer gets a channel for each 14 GB/s, and fewer if all peers, eight to a channel, would not fit into one round.
  choice.channels = next_power_of_two(std::max(2.0, std::ceil(comm.nic_gb_per_s / 14)));
  const double available = next_power_of_two(Tuner(comm).channels());
  while (choice.channels > 1 && choice.channels * std::ceil(comm.ranks / 8) > available) choice.channels /= 2;
  return choice;
}

double bytes_in_flight(const NcclChoice& choice) {
  constexpr ByProtocol buffer_bytes{262'144, 4'608'000, 4'194'304};
  return choice.channels * buffer_bytes[static_cast<std::size_t>(choice.protocol)];
}

}  // namespace tutti
