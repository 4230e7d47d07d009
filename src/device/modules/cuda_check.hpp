#pragma once

#include <cuda_runtime_api.h>

#include "base/fail.hpp"

namespace tutti {

inline void check_cuda(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail<Error>("{} failed: {}", call, cudaGetErrorString(status));
}

/// For the answer of cudaStreamQuery or cudaEventQuery.
inline bool cuda_ready(cudaError_t status, const char* call) {
  if (status == cudaErrorNotReady) return false;
  check_cuda(status, call);
  return true;
}

}  // namespace tutti
