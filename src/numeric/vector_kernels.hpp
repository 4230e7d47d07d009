#pragma once

#include "numeric/float_kernels.hpp"

namespace tutti {

/// The kernels as compiled for one of Highway's targets.
struct VectorKernels {
  std::int64_t target;
  void (*copy)(const std::uint8_t* source, std::uint8_t* target, Count bytes);
  bool (*cast)(const void* source, DType from, void* target, DType to, Count elements);
  bool (*sum)(std::span<const void* const> rows, void* target, DType type, Count elements, float divisor);
};

}  // namespace tutti
