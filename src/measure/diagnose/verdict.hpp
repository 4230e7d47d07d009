#pragma once

#include "measure/diagnose/result.hpp"

namespace tutti {

/// Sets the result's `findings` and `unjudged` from its measurements. Something is slow if it falls short of its peers
/// by more than the result's tolerance; everything is, if those peers fall short of the cluster by `cluster_tolerance`.
void judge(DiagnoseResult& result, double cluster_tolerance);

}  // namespace tutti
