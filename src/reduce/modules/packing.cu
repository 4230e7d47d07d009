#include <cuda_runtime.h>

#include "reduce/packing.hpp"

namespace tutti {
namespace {

__global__ void pack_kernel(const __grid_constant__ PackJob job) { pack_thread(job, blockIdx.x, threadIdx.x); }

__global__ void sum_kernel(const __grid_constant__ SumJob job) { sum_thread(job, blockIdx.x, threadIdx.x); }

// The caller has made the stream's device current.
template <typename Job>
const char* launch(void (*kernel)(Job), const Job& job, Count elements, void* stream) {
  if (elements == 0) return nullptr;
  const auto tiles = static_cast<unsigned>((elements + packing_tile - 1) / packing_tile);
  kernel<<<tiles, packing_threads, 0, static_cast<cudaStream_t>(stream)>>>(job);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char* queue_pack(const PackJob& job, void* stream) { return launch(pack_kernel, job, job.elements(), stream); }

const char* queue_sum(const SumJob& job, void* stream) { return launch(sum_kernel, job, job.elements, stream); }

}  // namespace
}  // namespace tutti

extern "C" const tutti::PackingKernels* tutti_packing_kernels() {
  static constexpr tutti::PackingKernels kernels{tutti::queue_pack, tutti::queue_sum};
  return &kernels;
}
