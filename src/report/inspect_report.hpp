#pragma once

#include "report/report.hpp"
#include "results/inspection.hpp"

namespace tutti {

Report report_of(const InspectResult& result);

}  // namespace tutti
