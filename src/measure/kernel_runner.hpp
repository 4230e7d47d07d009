#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/kernel.hpp"
#include "device/device.hpp"
#include "measure/embedding_tables.hpp"

namespace tutti {

/// Really executes kernels on the compute stream, all in one scratch space.
class KernelRunner {
 public:
  /// Takes memory for the largest of `kernels`, the only ones that may be run. Kernels take turns through as much
  /// memory as the job's `tensor_bytes`, up to a size beyond any cache, so they find no more in the caches than the
  /// job's would. With 0, they have only what the largest needs.
  KernelRunner(Device& device, std::span<const Kernel> kernels, Count tensor_bytes = 0);

  void run(const Kernel& kernel);

  /// Where the work that is done differs from the work described.
  const std::vector<std::string>& substitutions() const { return substitutions_.messages(); }

 private:
  struct Ring {
    Buffer memory;
    Count offset = 0;

    /// What follows the last piece, or the start if too little does.
    std::byte* next(Count bytes);
  };

  void multiply(Matmul shape);
  void run_elementwise(Count bytes, Count launches);

  Device& device_;
  Warnings substitutions_;
  EmbeddingTables tables_;
  Ring operands_;
  Ring results_;
};

}  // namespace tutti
