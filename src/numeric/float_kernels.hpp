#pragma once

// Vector loops over fp32, bf16 and fp16, with the instruction set chosen at run time. Every set gives the bits of
// numeric/element.hpp. Buffers need only their elements' alignment.

#include <span>
#include <string_view>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// As memcpy, but fetching ahead, for a caller that goes through memory in small pieces.
void copy_bytes(const void* source, void* target, Count bytes);

/// Returns whether a finite value overflowed `to`. The buffers do not overlap.
bool cast_floats(const void* source, DType from, void* target, DType to, Count elements);

/// target = (rows[0] + rows[1] + ...) / divisor, added in that order in fp32 and rounded once. Returns whether a
/// finite result overflowed `type`. There is at least one row, and `target` may be one of them.
bool sum_floats(std::span<const void* const> rows, void* target, DType type, Count elements, float divisor = 1);

/// The instruction sets that this build has and this processor runs, best first. The last is the portable one.
std::vector<std::string_view> vector_instruction_sets();

/// For tests and benchmarks: the whole process uses this set from now on. No kernel may be running.
void use_vector_instruction_set(std::string_view name);

}  // namespace tutti
