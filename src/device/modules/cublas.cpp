#include <cublas_v2.h>

#include "device/blas_shape.hpp"
#include "device/entry_points.hpp"

namespace tutti {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail<Error>("{} failed: {}", call, cublasGetStatusString(status));
}

cudaDataType cublas_type(DType type) {
  if (type == DType::fp64) return CUDA_R_64F;
  if (type == DType::fp32) return CUDA_R_32F;
  return type == DType::fp16 ? CUDA_R_16F : CUDA_R_16BF;
}

class Cublas final : public Multiplier {
 public:
  Cublas() { check_cublas(cublasCreate(&handle_), "cublasCreate"); }
  Cublas(const Cublas&) = delete;
  ~Cublas() override { cublasDestroy(handle_); }

  void multiply(const Matmul& shape, const void* a, const void* b, void* c, Stream stream) override {
    const BlasShape sizes(shape);
    if (sizes.empty()) return;
    static constexpr float narrow[] = {0, 1};
    static constexpr double wide[] = {0, 1};
    const bool is_wide = shape.dtype == DType::fp64;
    const void* zero = is_wide ? static_cast<const void*>(&wide[0]) : &narrow[0];
    const void* one = is_wide ? static_cast<const void*>(&wide[1]) : &narrow[1];
    const cudaDataType type = cublas_type(shape.dtype);
    check_cublas(cublasSetStream(handle_, static_cast<cudaStream_t>(stream.handle)), "cublasSetStream");
    // cuBLAS is column-major, so it sees each matrix transposed, and computes c' = b' a'.
    check_cublas(cublasGemmStridedBatchedEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, sizes.n, sizes.m, sizes.k, one, b, type,
                                            sizes.n, shape.k * shape.n, a, type, sizes.k, shape.m * shape.k, zero, c,
                                            type, sizes.n, shape.m * shape.n, sizes.batch,
                                            is_wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                 "cublasGemmStridedBatchedEx");
  }

 private:
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

Multiplier* tutti_open_cublas() { return new Cublas; }

}  // namespace tutti
