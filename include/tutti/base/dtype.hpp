#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tutti {

/// A number of elements, tokens, parameters or bytes. The variable's name says which.
using Count = std::int64_t;

enum class DType : std::uint8_t {
  fp64,
  fp32,
  bf16,
  fp16,
  fp8,
  int64,
  int32,
  int16,
  int8,
  uint64,
  uint32,
  uint8,
  boolean
};

constexpr Count bytes_of(DType type) {
  switch (type) {
    case DType::fp64:
    case DType::int64:
    case DType::uint64:
      return 8;
    case DType::fp32:
    case DType::int32:
    case DType::uint32:
      return 4;
    case DType::bf16:
    case DType::fp16:
    case DType::int16:
      return 2;
    default:
      return 1;
  }
}

std::string_view name_of(DType type);

/// Knows tutti's names and those of PyTorch, NumPy and nccl-tests, in any letter case.
std::optional<DType> find_dtype(std::string_view name);

}  // namespace tutti
