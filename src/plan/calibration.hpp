#pragma once

#include <memory>
#include <optional>

#include "cluster/cost.hpp"
#include "plan/calibration_fit.hpp"
#include "workload/workload.hpp"

namespace tutti {

struct MeasuredKernel {
  Kernel kernel;
  double seconds = 0;
};

struct MeasuredCollective {
  Collective op = Collective::all_reduce;
  Count bytes = 0;
  Placement placement;
  double seconds = 0;
};

/// Matrix products, alone and started together with a collective.
struct MeasuredOverlap {
  double alone_s = 0;
  double together_s = 0;
  double collective_s = 0;  ///< Beside them.
};

/// One kind of measurement against its predictions. Errors are predicted over measured, less one.
struct CalibrationErrors {
  std::vector<double> measured_s;
  std::vector<double> before;
  std::vector<double> after;
  std::vector<double> left_out;  ///< Of each run, by a fit that did not see it. Empty for other kinds, and for one run.
};

Observation observe_run(std::shared_ptr<const Workload> workload, Cluster cluster, double step_time_s);
Observation observe_collective(const MeasuredCollective& measured, Cluster cluster);

/// Fits the kernels' constants. A CPU has no data sheet, so its peaks are taken from the profile too.
/// Passes that fit in a cache are left out, since a training step's tensors do not.
CalibrationErrors calibrate_device(Cluster& cluster, std::span<const MeasuredKernel> profile);

/// Fits the links' constants. With `open_line_rate`, `network_gbps` is a guess, and is measured too.
CalibrationErrors calibrate_links(Cluster& cluster, std::span<const MeasuredCollective> measured, bool open_line_rate);

/// Sets `kernels.overlap_slowdown` to the median of what the measurements show.
CalibrationErrors calibrate_overlap(Cluster& cluster, std::span<const MeasuredOverlap> measured);

/// What training runs on one kind of device say about it. The runs may differ in the shape of their clusters.
class RunCalibration {
 public:
  explicit RunCalibration(std::vector<Observation> runs);

  void apply_to(Cluster& cluster) const;
  CalibrationErrors errors() const;

 private:
  std::vector<Observation> runs_;
  Adjustment adjustment_;
};

}  // namespace tutti
