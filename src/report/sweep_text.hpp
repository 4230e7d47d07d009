#pragma once

#include <iosfwd>

#include "tutti/base/value.hpp"

// Each takes the data of one of the reports of report/sweep_report.hpp.

namespace tutti {

/// The runs that create or refine added, and what they will cost.
void print_new_runs(const Value& data, std::ostream& out);
void print_submission(const Value& data, std::ostream& out);
void print_cancellation(const Value& data, std::ostream& out);
void print_sweep_status(const Value& data, std::ostream& out);
void print_sweep_report(const Value& data, std::ostream& out);
void print_sweep_report_csv(const Value& data, std::ostream& out);

}  // namespace tutti
