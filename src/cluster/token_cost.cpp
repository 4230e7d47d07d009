// What DeepEP's and HybridEP's kernels take. docs/experts.md gives the equations.

#include "cluster/token_cost.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "cluster/link_presets.hpp"

namespace tutti {
namespace {

/// Those on which DeepEP's constants were timed.
constexpr double timed_multiprocessors = 20;

double multiprocessors_of(const TokenRouting& routing, bool between_domains) {
  if (routing.multiprocessors > 0) return routing.multiprocessors;
  if (routing.library == TokenRouting::Library::deepep) return timed_multiprocessors;
  return between_domains ? 8 : 24;
}

}  // namespace

std::string_view lacked_for(TokenRouting::Library library, const Cluster& cluster, bool between_domains) {
  if (!is_nvlink(cluster.gpu_link) || cluster.device.is_cpu()) return "NVLink";
  const bool is_deepep = library == TokenRouting::Library::deepep;
  const std::string& family = cluster.device.family;
  if (family != "hopper" && family != "blackwell") {
    if (!is_deepep) return "Hopper or later";
    if (between_domains || family != "ampere") return "Hopper or later, or Ampere within one node";
  }
  if (!between_domains) return {};
  if (cluster.network_kind != "infiniband" && cluster.network_kind != "roce") return "InfiniBand or RoCE between nodes";
  return is_deepep && cluster.nvlink_domain != 8 ? "NVLink domains of 8 GPUs to go between them" : "";
}

// A token goes once to each domain that has one of its experts, on its own rail, and there once to each such rank. The
// copies, NVLink and the network work at once, so the slowest sets the pace.
Cost token_kernel_cost(const Cluster& cluster, TokenRouting::Library library, bool combine, const TokenCopies& copies) {
  const bool is_deepep = library == TokenRouting::Library::deepep;
  if (const std::string_view lacked = lacked_for(library, cluster, copies.domains > 1); !lacked.empty())
    fail("{} cannot run {}, which needs {}", cluster.device.name, is_deepep ? "DeepEP" : "HybridEP", lacked);
  const DeepEpConstants& own = cluster.constants.deepep;
  const double to_ranks = copies.tokens * copies.ranks_reached * copies.rank_load;
  const double over_nvlink = to_ranks * (1 - 1 / copies.ranks);
  const double over_network = copies.tokens * copies.domains_reached * copies.domain_load * (1 - 1 / copies.domains);
  const double bytes = copies.token_bytes + own.token_bytes;

  Cost cost{.bytes = {over_nvlink * copies.token_bytes, over_network * copies.token_bytes}};
  double copy_s = 0;
  if (is_deepep) {
    const double gb_per_s = combine ? own.combine_gb_per_s : own.dispatch_gb_per_s;
    copy_s = bytes * (copies.tokens * own.own_copies + to_ranks) /
             (gb_per_s * 1e9 * copies.multiprocessors / timed_multiprocessors);
    cost.wire_s[nvlink] = bytes * over_nvlink / (cluster.gpu_link_gb_per_s * 1e9);
  } else {
    copy_s = copies.token_bytes * to_ranks / (own.hybrid_gb_per_s * 1e9 * copies.multiprocessors);
    cost.wire_s[nvlink] = cost.bytes[nvlink] / (cluster.gpu_link_gb_per_s * 1e9 * own.hybrid_nvlink_efficiency);
  }
  if (copies.domains > 1) {
    const double bytes_per_s = cluster.network_gbps * 1e9 / 8 / static_cast<double>(cluster.gpus_per_node);
    cost.wire_s[network] = bytes * over_network * copies.network_slowdown / (bytes_per_s * own.network_efficiency);
  }
  const double launch_us = (combine ? own.combine_us : own.dispatch_us) + own.node_us * std::log2(copies.domains);
  cost.device_s = std::max({copy_s, cost.wire_s[nvlink], cost.wire_s[network]}) + launch_us * 1e-6;
  return cost;
}

Cost CostModel::routed_tokens(const TokenRouting& routing, Count mean_bytes, Count most_bytes,
                              const Placement& placement) const {
  if (placement.ranks <= 1) return {};
  const bool crosses = placement.domains > 1;
  if (crosses && cluster_->network_gbps == 0)
    fail("a group spans NVLink domains, but cluster {} has no network", cluster_->name);
  TokenCopies copies{
      .token_bytes = static_cast<double>(routing.token_bytes),
      .ranks = static_cast<double>(placement.ranks),
      .domains = static_cast<double>(placement.domains),
      .ranks_reached = routing.places_reached(placement.ranks),
      .domains_reached = routing.places_reached(placement.domains),
      .rank_load = mean_bytes > 0 ? static_cast<double>(most_bytes) / static_cast<double>(mean_bytes) : 1,
      .multiprocessors = multiprocessors_of(routing, crosses),
      .network_slowdown = crosses ? switch_slowdown(*cluster_, placement, TrafficPattern::all_pairs) : 1};
  copies.tokens = static_cast<double>(mean_bytes) / (copies.token_bytes * copies.ranks_reached);
  // The loads of a domain's ranks are independent, and so partly cancel.
  copies.domain_load = 1 + (copies.rank_load - 1) / std::sqrt(copies.ranks / copies.domains);
  const double left = cluster_->device.multiprocessors - copies.multiprocessors;
  if (left <= 0) {
    fail("{} on {} multiprocessors leaves none of the {} of {} for compute", name_of(routing.library),
         copies.multiprocessors, cluster_->device.multiprocessors, cluster_->device.name);
  }
  Cost cost = as_call(token_kernel_cost(*cluster_, routing.library, routing.combine, copies), placement);
  cost.slowdown = copies.multiprocessors / left;
  return cost;
}

}  // namespace tutti
