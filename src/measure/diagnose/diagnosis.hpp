#pragma once

#include <set>

#include "results/diagnose.hpp"

namespace tutti {

/// Where the healthy links stand among all, by speed. One bad end of three spoils two links of three, so that is above
/// their median.
inline constexpr double typical_link_place = 0.75;

/// An end that is not cleared and has at least two of the bad links takes the blame for them, the one with most first.
std::vector<Count> ends_to_blame(std::vector<std::pair<Count, Count>> bad, const std::set<Count>& cleared);

/// Sets the result's `findings` and `unjudged` from its measurements. Something is slow if it falls short of its peers
/// by more than the result's tolerance; everything is, if those peers fall short of the cluster by `cluster_tolerance`.
/// A link stalls if its slow trips, less the result's jitter, are slow in that sense beside its median one.
void diagnose_measurements(DiagnoseResult& result, double cluster_tolerance);

/// Whether a diagnosed result is healthy, and no device is slow beside even the fastest. If one is, most were
/// disturbed, and a slow rank could hide among them.
bool is_settled(const DiagnoseResult& result);

}  // namespace tutti
