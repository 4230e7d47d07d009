#include "numeric/quantise.hpp"

#include <algorithm>
#include <limits>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "numeric/element.hpp"
#include "numeric/float_kernels.hpp"

namespace tutti {
namespace {

struct BlockScale {
  float least;
  float step;
};

void check_quantisation(Quantisation how) {
  if (how.bits != 16 && how.bits != 8 && how.bits != 4 && how.bits != 2)
    fail("quantisation to {} bits: must be 16, 8, 4 or 2", how.bits);
  if (how.block_elements < 1) fail("quantisation block of {} elements: must be at least 1", how.block_elements);
}

Count block_bytes(Count elements, Count bits) {
  return elements == 0 ? 0 : Count{sizeof(BlockScale)} + ceil_div(elements * bits, 8);
}

// Maps floats to integers of the same order, and back. Compilers vectorise the minimum of integers only.
std::int32_t ordered_bits(std::uint32_t bits) {
  return static_cast<std::int32_t>(bits >> 31 != 0 ? bits ^ fp32_magnitude_mask : bits);
}

BlockScale scale_of_block(const float* values, Count elements, int levels) {
  std::int32_t low = std::numeric_limits<std::int32_t>::max();
  std::int32_t high = std::numeric_limits<std::int32_t>::min();
  for (Count i = 0; i < elements; ++i) {
    low = std::min(low, ordered_bits(bits_of(values[i])));
    high = std::max(high, ordered_bits(bits_of(values[i])));
  }
  const float least = float_of(ordered_bits(low));
  const float range = float_of(ordered_bits(high)) - least;
  if (!(range <= std::numeric_limits<float>::max())) return {std::numeric_limits<float>::quiet_NaN(), 0};
  return {least, range / static_cast<float>(levels)};
}

// Byte b holds the codes of values b, b + bytes, b + 2 bytes and so on, which keeps every loop contiguous.
void quantise_block(const float* values, Count elements, int bits, std::byte* packed) {
  const int levels = (1 << bits) - 1;
  const BlockScale scale = scale_of_block(values, elements, levels);
  std::memcpy(packed, &scale, sizeof scale);
  auto* codes = reinterpret_cast<std::uint8_t*>(packed + sizeof scale);
  const Count bytes = ceil_div(elements * bits, 8);
  std::fill_n(codes, bytes, 0);
  if (scale.step == 0) return;
  for (int shift = 0; elements > 0; shift += bits, values += bytes, elements -= bytes) {
    for (Count i = 0, end = std::min(bytes, elements); i < end; ++i) {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): the quotient is never negative.
      const int code = static_cast<int>((values[i] - scale.least) / scale.step + 0.5F);
      codes[i] |= static_cast<std::uint8_t>(std::min(code, levels) << shift);
    }
  }
}

void restore_block(const std::byte* packed, Count elements, int bits, float* values) {
  BlockScale scale{};
  std::memcpy(&scale, packed, sizeof scale);
  const auto* codes = reinterpret_cast<const std::uint8_t*>(packed + sizeof scale);
  const Count bytes = ceil_div(elements * bits, 8);
  const int levels = (1 << bits) - 1;
  for (int shift = 0; elements > 0; shift += bits, values += bytes, elements -= bytes) {
    for (Count i = 0, end = std::min(bytes, elements); i < end; ++i)
      values[i] = scale.least + scale.step * static_cast<float>((codes[i] >> shift) & levels);
  }
}

}  // namespace

Count quantised_bytes(Count elements, Quantisation how) {
  check_quantisation(how);
  if (how.bits == 16) return 2 * elements;
  return elements / how.block_elements * block_bytes(std::min(how.block_elements, elements), how.bits) +
         block_bytes(elements % how.block_elements, how.bits);
}

void quantise(const float* values, Count elements, Quantisation how, std::byte* packed) {
  check_quantisation(how);
  if (how.bits == 16) {
    cast_floats(values, DType::fp32, packed, DType::fp16, elements);
    return;
  }
  for (Count start = 0; start < elements; start += how.block_elements) {
    const Count size = std::min(how.block_elements, elements - start);
    quantise_block(values + start, size, static_cast<int>(how.bits), packed);
    packed += block_bytes(size, how.bits);
  }
}

void restore(const std::byte* packed, Count elements, Quantisation how, float* values) {
  check_quantisation(how);
  if (how.bits == 16) {
    cast_floats(packed, DType::fp16, values, DType::fp32, elements);
    return;
  }
  for (Count start = 0; start < elements; start += how.block_elements) {
    const Count size = std::min(how.block_elements, elements - start);
    restore_block(packed, size, static_cast<int>(how.bits), values + start);
    packed += block_bytes(size, how.bits);
  }
}

}  // namespace tutti
