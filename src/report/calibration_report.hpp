#pragma once

#include <iosfwd>

#include "report/report.hpp"
#include "results/calibration.hpp"

namespace tutti {

Report report_of(const CalibrationResult& result);

/// `file` is where the calibrated cluster was saved; empty if it was not.
Value calibration_data(const Cluster& before, const Cluster& after, std::span<const CalibrationStage> stages,
                       std::string_view file);

// Both take what `calibration_data` gave.
void print_calibration(std::ostream& out, const Value& data);
void print_calibration_csv(std::ostream& out, const Value& data);

}  // namespace tutti
