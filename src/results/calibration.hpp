#pragma once

#include "plan/calibration.hpp"

namespace tutti {

/// One job's kernels, as `--profile` timed them.
struct TimedJob {
  struct Row {
    std::string label;
    Kernel kernel;
    double predicted_s = 0;  ///< By the formulas, once they are fitted to the device.
    std::optional<double> measured_s;
    bool through_pytorch = false;
  };
  std::vector<Row> rows;
  double measured_share = 0;
};

struct CalibrationResult {
  Cluster before;
  Cluster after;
  std::vector<CalibrationStage> stages;
  std::optional<TimedJob> job;
  std::string file;  ///< Where `after` was saved. Empty if it was not.
};

}  // namespace tutti
