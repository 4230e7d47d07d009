#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// As `time_on_links`, by the formulas that the constants in a cluster file of version 1 were fitted under.
Cost version_1_time_on_links(const Cluster& cluster, const FrameworkConstants& framework, Collective op, double bytes,
                             const Placement& placement);

}  // namespace tutti
