#pragma once

#include "results/diagnose.hpp"

namespace tutti {

/// Sets the result's `findings` and `unjudged` from its measurements. Something is slow if it falls short of its peers
/// by more than the result's tolerance; everything is, if those peers fall short of the cluster by `cluster_tolerance`.
void diagnose_measurements(DiagnoseResult& result, double cluster_tolerance);

/// Whether a diagnosed result is healthy, and no device is slow beside even the fastest. If one is, most were
/// disturbed, and a slow rank could hide among them.
bool is_settled(const DiagnoseResult& result);

}  // namespace tutti
