#pragma once

#include <string>
#include <vector>

namespace tutti {

/// Shares by which the larger of a predicted and a real time exceeds the smaller.
struct MeasuredError {
  double median = 0;
  double p90 = 0;
};

/// What sets a job on a cluster apart, as far as its error goes: "megatron", "experts", "more than 512 GPUs".
using Traits = std::vector<std::string>;

/// The fewest different runs whose left-out errors give a calibrated cluster its range.
inline constexpr int calibrated_error_runs = 6;

/// What a calibration on training runs knows of itself.
struct CalibratedError {
  MeasuredError left_out;
  Traits traits;  ///< Of any of those runs.
};

}  // namespace tutti
