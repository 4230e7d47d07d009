#pragma once

#include "report/report.hpp"
#include "results/diagnose.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// The versioned document that `diagnose --format json` prints.
Value diagnose_data(const DiagnoseResult& result);

Report report_of(DiagnoseResult finished);

}  // namespace tutti
