#pragma once

#include "plan/calibration.hpp"

namespace tutti {

struct CalibrationResult {
  Cluster before;
  Cluster after;
  std::vector<CalibrationStage> stages;
  std::string file;  ///< Where `after` was saved. Empty if it was not.
};

}  // namespace tutti
