#pragma once

#include <string>
#include <vector>

#include "cluster/placement.hpp"
#include "inputs/run_table.hpp"

namespace tutti {

/// A benchmark's row, before a cluster says which links it used.
struct TimedCall {
  Collective op = Collective::all_reduce;
  Count bytes = 0;
  BenchmarkGroup group;
  double seconds = 0;
  std::string source;
};

struct CalibrationInputs {
  std::vector<TableRow> runs;
  std::vector<TimedCall> calls;
  std::vector<MeasuredOverlap> overlaps;
  std::string device;  ///< As a benchmark named it: "NVIDIA H100 80GB HBM3". Empty if none did.
};

/// Tells tables of runs, training and benchmark logs and results of `tutti bench` apart by content. `flags` fill in
/// what they lack.
CalibrationInputs read_calibration_inputs(std::span<const std::string> paths, const Options& flags, Warnings& warnings);

std::vector<MeasuredCollective> place_calls(std::span<const TimedCall> calls, const Cluster& cluster,
                                            Warnings& warnings);

}  // namespace tutti
