#include <cblas.h>

#include "device/blas_shape.hpp"
#include "device/entry_points.hpp"

namespace tutti {
namespace {

class OpenBlas final : public Multiplier {
 public:
  void multiply(const Matmul& shape, const void* a, const void* b, void* c, Stream /*stream*/) override {
    if (shape.dtype == DType::fp64) return multiply_as<double>(cblas_dgemm, shape, a, b, c);
    multiply_as<float>(cblas_sgemm, shape, a, b, c);
  }

 private:
  template <typename Number>
  static void multiply_as(auto gemm, const Matmul& shape, const void* a, const void* b, void* c) {
    const BlasShape sizes(shape);
    if (sizes.empty()) return;
    for (Count i = 0; i < shape.batch; ++i) {
      gemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, sizes.m, sizes.n, sizes.k, 1,
           static_cast<const Number*>(a) + i * shape.m * shape.k, sizes.k,
           static_cast<const Number*>(b) + i * shape.k * shape.n, sizes.n, 0,
           static_cast<Number*>(c) + i * shape.m * shape.n, sizes.n);
    }
  }
};

}  // namespace

Multiplier* tutti_open_openblas() { return new OpenBlas; }

}  // namespace tutti
