#pragma once

#include <limits>

#include "base/fail.hpp"
#include "cluster/kernel.hpp"

namespace tutti {

/// A GEMM's sizes as BLAS takes them.
struct BlasShape {
  explicit BlasShape(const Matmul& shape)
      : m(narrow(shape.m)), n(narrow(shape.n)), k(narrow(shape.k)), batch(narrow(shape.batch)) {}

  bool empty() const { return m == 0 || n == 0 || k == 0 || batch == 0; }

  int m, n, k, batch;

 private:
  static int narrow(Count size) {
    if (size < 0 || size > std::numeric_limits<int>::max()) fail("a GEMM's size of {} must be below 2^31", size);
    return static_cast<int>(size);
  }
};

}  // namespace tutti
