#pragma once

// The arithmetic of one element, shared by the CPU's loops and the CUDA kernels. Narrowing rounds to nearest even and
// keeps NaN, infinities, subnormals and the sign of zero.

#include <cstdint>
#include <cstring>

#include "tutti/base/dtype.hpp"

#ifdef __CUDACC__
#define TUTTI_ELEMENT __host__ __device__ inline
#else
#define TUTTI_ELEMENT inline
#endif

namespace tutti {

inline constexpr std::uint32_t fp32_magnitude_mask = 0x7fff'ffff;
inline constexpr std::uint32_t fp32_infinity_bits = 0x7f80'0000;

TUTTI_ELEMENT std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

TUTTI_ELEMENT float float_of(std::uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// `bits` shifted right by 1 to 31 places, rounded to nearest even.
TUTTI_ELEMENT std::uint32_t shift_rounded(std::uint32_t bits, std::uint32_t places) {
  return (bits + (1U << (places - 1)) - 1 + ((bits >> places) & 1)) >> places;
}

/// A finite fp32 magnitude in a format with fewer exponent bits, before that format's overflow rule.
template <std::uint32_t MantissaBits, std::uint32_t Bias>
TUTTI_ELEMENT std::uint32_t narrow_magnitude(std::uint32_t magnitude) {
  constexpr std::uint32_t dropped = 23 - MantissaBits;
  constexpr std::uint32_t least_normal_exponent = 128 - Bias;
  const std::uint32_t exponent = magnitude >> 23;
  if (exponent >= least_normal_exponent) return shift_rounded(magnitude - ((127 - Bias) << 23), dropped);
  const std::uint32_t places = dropped + least_normal_exponent - exponent;
  return places > 24 ? 0 : shift_rounded((magnitude & 0x7f'ffff) | 0x80'0000, places);
}

template <std::uint32_t MantissaBits, std::uint32_t Bias>
TUTTI_ELEMENT std::uint32_t widen_magnitude(std::uint32_t magnitude) {
  if (magnitude >> MantissaBits != 0) return (magnitude << (23 - MantissaBits)) + ((127 - Bias) << 23);
  return bits_of(static_cast<float>(magnitude) * float_of((128 - Bias - MantissaBits) << 23));
}

// A format has `Stored`, `narrow`, `widen`, and `overflow_bits`: the least fp32 magnitude too large for it.

struct Fp32 {
  using Stored = float;
  static constexpr std::uint32_t overflow_bits = fp32_infinity_bits;
  static TUTTI_ELEMENT Stored narrow(float value) { return value; }
  static TUTTI_ELEMENT float widen(Stored value) { return value; }
};

struct Bf16 {
  using Stored = std::uint16_t;
  static constexpr std::uint32_t overflow_bits = 0x7f7f'8000;
  static TUTTI_ELEMENT Stored narrow(float value) {
    const std::uint32_t bits = bits_of(value);
    const bool is_nan = (bits & fp32_magnitude_mask) > fp32_infinity_bits;
    return static_cast<Stored>(is_nan ? (bits >> 16) | 0x40 : shift_rounded(bits, 16));
  }
  static TUTTI_ELEMENT float widen(Stored value) { return float_of(std::uint32_t{value} << 16); }
};

struct Fp16 {
  using Stored = std::uint16_t;
  static constexpr std::uint32_t overflow_bits = 0x477f'f000;  // 65520
  static TUTTI_ELEMENT Stored narrow(float value) {
    const std::uint32_t sign = (bits_of(value) >> 16) & 0x8000;
    const std::uint32_t magnitude = bits_of(value) & fp32_magnitude_mask;
    if (magnitude > fp32_infinity_bits) return static_cast<Stored>(sign | 0x7e00 | ((magnitude >> 13) & 0x3ff));
    return static_cast<Stored>(sign | (magnitude >= overflow_bits ? 0x7c00 : narrow_magnitude<10, 15>(magnitude)));
  }
  static TUTTI_ELEMENT float widen(Stored value) {
    const std::uint32_t sign = (value & 0x8000U) << 16;
    const std::uint32_t magnitude = value & 0x7fffU;
    if (magnitude < 0x7c00) return float_of(sign | widen_magnitude<10, 15>(magnitude));
    return float_of(sign | fp32_infinity_bits | (magnitude << 13) | (magnitude > 0x7c00 ? 0x40'0000 : 0));
  }
};

/// E4M3. It has no infinity, so what is too large becomes NaN, as in PyTorch's float8_e4m3fn.
struct Fp8 {
  using Stored = std::uint8_t;
  static constexpr std::uint32_t overflow_bits = 0x43e8'0001;  // Just above 464, which ties down to 448.
  static TUTTI_ELEMENT Stored narrow(float value) {
    const std::uint32_t sign = (bits_of(value) >> 24) & 0x80;
    const std::uint32_t magnitude = bits_of(value) & fp32_magnitude_mask;
    return static_cast<Stored>(sign | (magnitude >= overflow_bits ? 0x7f : narrow_magnitude<3, 7>(magnitude)));
  }
  static TUTTI_ELEMENT float widen(Stored value) {
    const std::uint32_t magnitude = value & 0x7fU;
    return float_of(((value & 0x80U) << 24) | (magnitude == 0x7f ? 0x7fc0'0000 : widen_magnitude<3, 7>(magnitude)));
  }
};

/// Whether `value` is finite, but would not be in `Format`. Always false for fp32 itself.
template <typename Format>
TUTTI_ELEMENT bool overflows(float value) {
  const std::uint32_t magnitude = bits_of(value) & fp32_magnitude_mask;
  return magnitude >= Format::overflow_bits && magnitude < fp32_infinity_bits;  // NOLINT(misc-redundant-expression)
}

/// The types that gradients and wires have.
constexpr bool is_gradient_type(DType type) {
  return type == DType::fp32 || type == DType::bf16 || type == DType::fp16;
}

}  // namespace tutti
