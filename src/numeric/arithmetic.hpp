#pragma once

// Element-wise work on buffers of any type. fp8 is E4M3, and a boolean is a byte that is 0 or 1.

#include <optional>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

enum class ReduceOp : std::uint8_t { sum, prod, min, max, avg };

std::string_view name_of(ReduceOp op);
std::optional<ReduceOp> find_reduce_op(std::string_view name);

/// Floating-point results round to nearest even. Integers wrap into narrower integers; fractions are cut off and
/// saturate, with NaN as 0. The buffers do not overlap.
void convert(const void* source, DType from, void* target, DType to, Count elements);

/// target = left `op` right, where `target` may be either. avg adds: `divide` finishes it. Integers wrap, min and max
/// keep NaN, and for booleans sum and max are "or", prod and min "and".
void combine(const void* left, const void* right, void* target, DType type, Count elements, ReduceOp op);

/// In place, by a positive number. Integers round toward zero, and booleans stay as they are.
void divide(void* data, DType type, Count elements, Count divisor);

}  // namespace tutti
