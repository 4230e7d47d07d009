#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/kernel.hpp"
#include "device/device.hpp"

namespace tutti {

/// Really executes kernels on the compute stream, all in one scratch space.
class KernelRunner {
 public:
  /// Takes memory for the largest of `kernels`, the only ones that may be run.
  KernelRunner(Device& device, std::span<const Kernel> kernels);

  void run(const Kernel& kernel);

  /// Where the work that is done differs from the work described.
  const std::vector<std::string>& substitutions() const { return substitutions_; }

 private:
  void multiply(Matmul shape);
  void pass_over_memory(Count bytes, Count launches);

  Device& device_;
  Buffer operands_;
  Buffer results_;
  std::vector<std::string> substitutions_;
};

}  // namespace tutti
