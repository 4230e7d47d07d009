#pragma once

#include <memory>

#include "job/job.hpp"
#include "plan/calibration.hpp"

// Calibration on the times of whole steps.

namespace tutti {

/// `job` may be null. Throws InputError if the time beats the GPUs' peak rate.
Observation observe_run(std::shared_ptr<const Workload> workload, Cluster cluster, double step_time_s,
                        const Job* job = nullptr);

/// Fits the links to replays of whole steps without compute. These are no training runs, and do not count as such where
/// a prediction states its error.
CalibrationErrors calibrate_on_traffic(Cluster& cluster, std::span<const Observation> replays);

/// What training runs on one kind of device say about it. The runs may differ in the shape of their clusters.
class RunCalibration {
 public:
  explicit RunCalibration(std::vector<Observation> runs);

  /// Throws Error if the fit stays far off, and warns if it needs a constant that no sound cluster has.
  void check(Warnings& warnings) const;
  void apply_to(Cluster& cluster) const;
  const CalibrationErrors& errors() const { return errors_; }

 private:
  std::vector<Observation> runs_;
  Adjustment adjustment_;
  CalibrationErrors errors_;
  std::optional<CalibratedError> own_error_;
};

}  // namespace tutti
