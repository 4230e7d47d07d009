#pragma once

#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// All that a simulation goes on from, at one moment. Its future depends only on the differences between its times. So
/// if two snapshots differ only in that every time is later by one amount, what happened between them happens again,
/// until a repeated block runs out.
///
/// It points into the simulation, which must stand still from the first `add` to `skip_periods`.
class Snapshot {
 public:
  void clear();

  /// Where a program stands, or which calls are in flight: the same in each period.
  void add_shape(Count value) { shape_.push_back(value); }
  void add_time(double& time_s) { times_.push_back({&time_s, time_s}); }
  /// `ties` counts how often the host and the device have held each other up. Without that the host gains on the
  /// device.
  void add_host(double& time_s, Count ties) { hosts_.push_back({{&time_s, time_s}, ties}); }
  /// What only accumulates.
  void add_total(double& total) { totals_.push_back({&total, total}); }
  /// Of the repeated block that a program is in, with the run that has begun.
  void add_runs_left(Count& runs) {
    runs_left_.push_back(&runs);
    runs_.push_back(runs);
  }

  /// If a period has passed since `earlier`, moves the simulation on by as many more as its blocks have left.
  bool skip_periods(const Snapshot& earlier) const;

 private:
  struct Figure {
    double* place;
    double value;
  };
  struct Host {
    Figure time;
    Count ties;
  };

  bool repeats(const Snapshot& earlier, double period_s) const;

  std::vector<Count> shape_;
  std::vector<Figure> times_;
  std::vector<Host> hosts_;
  std::vector<Figure> totals_;
  std::vector<Count*> runs_left_;
  std::vector<Count> runs_;
};

}  // namespace tutti
