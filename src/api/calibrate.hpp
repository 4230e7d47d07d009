#pragma once

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "inputs/calibration_inputs.hpp"
#include "results/calibration.hpp"

namespace tutti::api {

struct CalibrateRequest {
  CalibrationInputs inputs;
  Cluster cluster;
  bool profile = false;  ///< Also measure this machine's device.
  bool line_rate_stated = false;
  std::string save;  ///< The cluster file to write. Empty for none.
};

const OptionGroups& calibrate_options();
CalibrateRequest read_calibrate(const Options& given, Warnings& warnings);

CalibrationResult calibrate(const CalibrateRequest& request, Context& context);

}  // namespace tutti::api
