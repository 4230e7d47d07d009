#pragma once

#include "report/report.hpp"
#include "results/log_explanation.hpp"

namespace tutti {

Report report_of(const LogExplanation& result);

}  // namespace tutti
