#pragma once

#include "report/report.hpp"
#include "results/sweep.hpp"

// docs/commands/sweep.md lists the keys of each report's data.

namespace tutti {

Report report_of(const sweep::AddedRuns& added);
Report report_of(const sweep::StatusListing& listing);
/// That of a local runner is the status of its runs, and fails unless they all completed.
Report report_of(const sweep::Submission& submission);
Report report_of(const sweep::Cancellation& cancellation);
/// Its CSV is a table of runs for `tutti calibrate`, in which only training steps are a step_time_s. Of a network
/// sweep, it has a row for each operation and size.
Report report_of(const sweep::RunResults& results);

}  // namespace tutti
