#pragma once

#include "report/report.hpp"
#include "results/log_diagnosis.hpp"

namespace tutti {

Report report_of(const LogDiagnosis& result);

}  // namespace tutti
