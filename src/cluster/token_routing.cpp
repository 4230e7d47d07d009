#include "cluster/token_routing.hpp"

#include <algorithm>
#include <utility>

namespace tutti {
namespace {

/// The chance that `draws` of `all` things, none drawn twice, miss each of `marked`.
double chance_to_miss(double all, double marked, std::uint32_t draws) {
  double chance = 1;
  for (std::uint32_t draw = 0; draw < draws && chance > 0; ++draw)
    chance *= std::max(0.0, all - marked - draw) / (all - draw);
  return chance;
}

}  // namespace

// The router picks its groups at random, and then experts at random within those.
double TokenRouting::places_reached(Count places) const {
  const auto count = static_cast<double>(places);
  const double group_experts = static_cast<double>(experts) / groups;
  const double open_experts = std::max<double>(group_experts * top_groups, top_k);
  const double own_groups = groups / count;
  if (own_groups <= 1) {
    const double own_experts = std::max(1.0, experts / count);  // With more ranks, each holds a shard of one.
    return count * top_groups / groups * (1 - chance_to_miss(open_experts, own_experts, top_k));
  }
  // The number of picked groups that a place holds is hypergeometric. `weight` is its chance, relative to that of all
  // smaller numbers, and `misses` the chance so far that the token misses the place.
  double weight = 1;
  double so_far = 0;
  double misses = 0;
  const double other_groups = groups - own_groups;
  double picked = std::max(0.0, top_groups - other_groups);
  while (picked <= std::min<double>(top_groups, own_groups)) {
    const double total = std::exchange(so_far, 1) + weight;
    misses = (misses + weight * chance_to_miss(open_experts, picked * group_experts, top_k)) / total;
    weight *= (own_groups - picked) * (top_groups - picked) / total;
    picked += 1;
    weight /= picked * (other_groups - top_groups + picked);
  }
  return count * (1 - misses);
}

}  // namespace tutti
