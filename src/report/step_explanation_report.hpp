#pragma once

#include "report/report.hpp"
#include "results/step_explanation.hpp"

namespace tutti {

Report report_of(StepExplanation explanation);

/// These two print the report's data.
void print_step_explanation(const Value& explanation, std::ostream& out);
void print_causes_csv(const Value& explanation, std::ostream& out);

/// What the page draws besides: the workers' steps, and the two timelines of a typical one.
Value step_explanation_drawings(const StepExplanation& explanation);

}  // namespace tutti
