#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

inline constexpr double gib = 1024.0 * 1024.0 * 1024.0;
inline constexpr Count mib = Count{1024} * 1024;

constexpr Count ceil_div(Count value, Count divisor) { return (value + divisor - 1) / divisor; }
constexpr Count round_up(Count value, Count multiple) { return ceil_div(value, multiple) * multiple; }

/// Throws InputError, naming `what`, if the product does not fit in 63 bits.
Count checked_product(std::string_view what, std::initializer_list<Count> factors);

/// In rising order.
std::vector<Count> divisors(Count value);
/// The divisors of `whole` on either side of `wanted`, as "4 or 8".
std::string nearest_divisors(Count whole, Count wanted);

/// A finite number, plain or with an exponent.
std::optional<double> parse_number(std::string_view text);

/// A whole number: 4096, 5e8, 1_000, 4M (M, G or B, and T are decimal) or 8Ki (Ki, Mi, Gi and Ti are binary).
/// A fraction, an overflow and a bare k, which people use for both 1000 and 1024, give nothing.
std::optional<Count> parse_count(std::string_view text);

/// A size as nccl-tests reads it: K, M, G and T are binary, and may be followed by B or iB.
std::optional<Count> parse_bytes(std::string_view text);

/// Ranks from `first` to `last`, both included.
struct RankRange {
  Count first = 0;
  Count last = 0;
};

/// "0,2,4-7". A range that falls gives nothing.
std::optional<std::vector<RankRange>> parse_ranges(std::string_view text);

/// true, yes, on or 1, and their opposites, in any letter case.
std::optional<bool> parse_bool(std::string_view text);

}  // namespace tutti
