#include "device/named_blas.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"
#include "device/blas_shape.hpp"

namespace tutti {
namespace {

// The last two are the lengths of the first two, which Fortran passes unseen.
template <typename Number>
using FortranGemm = void(const char*, const char*, const int*, const int*, const int*, const Number*, const Number*,
                         const int*, const Number*, const int*, const Number*, Number*, const int*, std::size_t,
                         std::size_t);

void* blas_symbol(const std::string& library, const char* name) {
  void* handle = ::dlopen(library.c_str(), RTLD_LAZY | RTLD_NODELETE);
  void* found = handle != nullptr ? ::dlsym(handle, name) : nullptr;
  if (found == nullptr)
    fail<UnavailableError>("TUTTI_BLAS={}: must be a shared library with {} ({})", library, name, ::dlerror());
  return found;
}

class NamedBlas final : public Multiplier {
 public:
  explicit NamedBlas(const std::string& library)
      : sgemm_(reinterpret_cast<FortranGemm<float>*>(blas_symbol(library, "sgemm_"))),
        dgemm_(reinterpret_cast<FortranGemm<double>*>(blas_symbol(library, "dgemm_"))) {}

  void multiply(const Matmul& shape, const void* a, const void* b, void* c, Stream /*stream*/) override {
    if (shape.dtype == DType::fp64) return multiply_as<double>(dgemm_, shape, a, b, c);
    multiply_as<float>(sgemm_, shape, a, b, c);
  }

 private:
  // Fortran reads a row-major matrix as its transpose, so the factors change places.
  template <typename Number>
  static void multiply_as(FortranGemm<Number>* gemm, const Matmul& shape, const void* a, const void* b, void* c) {
    const BlasShape sizes(shape);
    if (sizes.empty()) return;
    const Number one = 1;
    const Number zero = 0;
    for (Count i = 0; i < shape.batch; ++i) {
      gemm("N", "N", &sizes.n, &sizes.m, &sizes.k, &one, static_cast<const Number*>(b) + i * shape.k * shape.n,
           &sizes.n, static_cast<const Number*>(a) + i * shape.m * shape.k, &sizes.k, &zero,
           static_cast<Number*>(c) + i * shape.m * shape.n, &sizes.n, 1, 1);
    }
  }

  FortranGemm<float>* sgemm_;
  FortranGemm<double>* dgemm_;
};

}  // namespace

std::unique_ptr<Multiplier> open_named_blas(const std::string& library) { return std::make_unique<NamedBlas>(library); }

}  // namespace tutti
