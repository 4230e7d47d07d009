#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

namespace tutti {

/// A binary format by its definition, with no tricks on bits, to hold the conversions against.
struct FormatDefinition {
  int mantissa_bits;
  int least_exponent;
  double largest;
  double too_large;

  /// The spacing of the format's values around `value`.
  double spacing(double value) const {
    return std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - mantissa_bits);
  }

  double nearest(double value, double step) const {
    const double rounded = std::nearbyint(value / step) * step;
    return std::abs(rounded) > largest ? std::copysign(too_large, value) : rounded;
  }

  double nearest(double value) const { return nearest(value, std::isfinite(value) ? spacing(value) : 1); }
};

inline constexpr FormatDefinition bf16_definition{7, -126, 0x1.fep127, std::numeric_limits<double>::infinity()};
inline constexpr FormatDefinition fp16_definition{10, -14, 65504, std::numeric_limits<double>::infinity()};
inline constexpr FormatDefinition fp8_definition{3, -6, 448, std::numeric_limits<double>::quiet_NaN()};

inline bool same_number(double left, double right) {
  return std::isnan(left) ? std::isnan(right) : left == right && std::signbit(left) == std::signbit(right);
}

}  // namespace tutti
