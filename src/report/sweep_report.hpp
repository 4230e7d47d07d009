#pragma once

#include <iosfwd>

#include "tutti/base/value.hpp"

// Each takes the data of a subcommand of `tutti sweep`, whose keys docs/commands/sweep.md lists.

namespace tutti {

/// The runs that create or refine added, and what they will cost.
void print_new_runs(const Value& data, std::ostream& out);
void print_submission(const Value& data, std::ostream& out);
void print_sweep_status(const Value& data, std::ostream& out);
void print_sweep_report(const Value& data, std::ostream& out);

/// A table of runs for `tutti calibrate`, in which only training steps are a step_time_s. Of a network sweep, a row
/// for each operation and size.
void print_sweep_report_csv(const Value& data, std::ostream& out);

}  // namespace tutti
