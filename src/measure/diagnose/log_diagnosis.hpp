#pragma once

#include "results/log_diagnosis.hpp"

namespace tutti {

/// Sets the findings, and the state and reference of each run that has not failed or given wrong data.
void diagnose_runs(LogDiagnosis& result, double cluster_tolerance);

}  // namespace tutti
