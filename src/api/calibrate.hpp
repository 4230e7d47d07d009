#pragma once

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "inputs/calibration_inputs.hpp"
#include "results/calibration.hpp"
#include "workload/workload.hpp"

namespace tutti::api {

struct CalibrateRequest {
  CalibrationInputs inputs;
  Cluster cluster;
  bool profile = false;                 ///< Also measure this machine's device.
  std::shared_ptr<const Workload> job;  ///< With `profile`: also time its kernels. May be null.
  std::string python;                   ///< Times those that need PyTorch.
  bool line_rate_stated = false;
  std::string save;  ///< The cluster file to write. Empty for none.
};

const OptionGroups& calibrate_options();
CalibrateRequest read_calibrate(const Options& given, Warnings& warnings);

CalibrationResult calibrate(const CalibrateRequest& request, Context& context);

}  // namespace tutti::api
