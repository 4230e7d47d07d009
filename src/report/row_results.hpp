#pragma once

#include "report/report.hpp"
#include "results/prediction.hpp"

namespace tutti {

/// The CSV and the data also give each row's error and warnings.
Report report_of(const RunRows& rows);
Report report_of(const CollectiveRows& rows);
Report report_of(const KernelRows& rows);

}  // namespace tutti
