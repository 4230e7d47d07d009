#pragma once

#include "report/report.hpp"
#include "results/step_explanation.hpp"

namespace tutti {

Report report_of(StepExplanation explanation);

}  // namespace tutti
