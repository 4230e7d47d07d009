#pragma once

#include "cluster/cost.hpp"

namespace tutti {

/// The seconds that a framework's host spends, in Python and autograd, beyond what a bare program spends on the same
/// launches and calls. A replay is such a bare program, so it has to spend them on purpose.
class HostWork {
 public:
  HostWork(const Cluster& cluster, std::string_view framework);
  HostWork(const HostWork&) = delete;
  HostWork& operator=(const HostWork&) = delete;

  double kernel_s(const Kernel& kernel) const;
  double call_s() const;
  double step_s() const;

 private:
  Cluster cluster_;
  CostModel framework_;
  CostModel bare_;
};

/// Keeps this thread's core busy for so long.
void work_on_host(double seconds);

}  // namespace tutti
