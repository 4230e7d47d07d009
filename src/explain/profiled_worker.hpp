#pragma once

#include "explain/measured_run.hpp"

namespace tutti::explain {

/// What is kept of one rank's profile. It grows with the calls and the steps, and not with the kernels.
struct ProfiledWorker {
  struct Total {
    Count runs = 0;
    double seconds = 0;
  };
  struct StepTotals {
    std::map<Index, Total> kernels;  ///< By `names`.
    std::map<Index, Total> gemms;    ///< By `shapes`.
  };

  /// It has an entry for each group, and for each peer and direction in one. A call's `group` is an index into those.
  RankTrace part;
  bool on_device = false;
  bool has_untimed_calls = false;
  std::string device_name;
  std::vector<WorkerStep> steps;
  std::vector<StepTotals> totals;  ///< By step.
  std::vector<pytorch::KernelName> names;
  std::vector<Matmul> shapes;
};

/// A step lasts until the device has done all that the host issued in it. Throws InputError if nothing ran.
ProfiledWorker worker_of_profile(pytorch::Profile profile, Warnings& warnings);

}  // namespace tutti::explain
