#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// The device's time and the links' load for a call of two or more ranks, by the algorithm, protocol and channels that
/// the library chooses. The group's links must exist.
Cost time_on_links(const Cluster& cluster, const FrameworkConstants& framework, Collective op, double bytes,
                   const Placement& placement);

}  // namespace tutti
