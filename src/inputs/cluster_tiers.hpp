#pragma once

#include "cluster/cluster.hpp"
#include "tutti/base/value.hpp"

// The key `tiers` of a cluster file, which docs/clusters.md describes. It spells some of the cluster's options.

namespace tutti {

/// Adds those options to the file's others. Throws InputError, with `source` and the tier, for an unknown kind or key,
/// tiers out of order, or an option that the file gives twice.
void add_tier_options(const Value& tiers, std::string_view source, Options& options);

/// The cluster's tiers. The options that they spell are taken out of `options`.
Value take_tiers(const Cluster& cluster, Options& options);

}  // namespace tutti
