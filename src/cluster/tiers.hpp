#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tutti/base/dtype.hpp"

// The network's tiers of switches, and what they do to traffic. docs/cost-model.md gives the equations.

namespace tutti {

struct Cluster;
struct Placement;

/// A rail is the NICs of the same position in all nodes.
enum class Topology : std::uint8_t {
  rail_optimised,  ///< A leaf switch serves one rail, and the rails meet above the leaves.
  rail_only,       ///< The rails never meet, so traffic changes rails within a node.
  fat_tree         ///< All NICs of a node are on one leaf switch.
};
inline constexpr std::array<std::string_view, 3> topology_names{"rail-optimised", "rail-only", "fat-tree"};

struct SwitchTier {
  Count nodes = 1;              ///< Under one of its switches.
  double oversubscription = 1;  ///< Such a switch's bandwidth downwards over that upwards.
};

/// From the lowest. The tier above the last is not oversubscribed.
inline constexpr std::array<std::string_view, 2> switch_tier_names{"leaf", "spine"};
using SwitchTiers = std::array<SwitchTier, switch_tier_names.size()>;

/// Between which of its domains a group's traffic flows.
enum class TrafficPattern : std::uint8_t { ring, tree, all_pairs, one_pair };

/// The share of a group's traffic on the network that is for another rail, and is first moved to that rail within
/// the node: by PXN, or because the rails never meet.
double forwarded_share(const Cluster& cluster, const Placement& placement, TrafficPattern pattern);

/// How many times longer that traffic takes than its NICs alone would make it, while all groups of the job send alike.
double switch_slowdown(const Cluster& cluster, const Placement& placement, TrafficPattern pattern);

}  // namespace tutti
