#pragma once

// What the device modules export. The caller owns what they return, and they throw as any other code does.

#include "device/device.hpp"

namespace tutti {

/// A BLAS library.
class Multiplier {
 public:
  virtual ~Multiplier() = default;
  virtual void multiply(const Matmul& shape, const void* a, const void* b, void* c, Stream stream) = 0;
};

extern "C" {
Multiplier* tutti_open_openblas();
Multiplier* tutti_open_cublas();
/// `open_blas` is called at the first GEMM, since cuBLAS is slow to load.
Device* tutti_open_cuda(int local_rank, Multiplier* (*open_blas)());
}

}  // namespace tutti
