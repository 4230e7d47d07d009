#include "base/numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>
#include <string>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace tutti {
namespace {

struct Suffix {
  std::string_view letters;
  double factor;
};

template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const char* const first = text.begin();
  const auto [stop, error] = std::from_chars(first, first + text.size(), value);
  if (error != std::errc{} || stop != first + text.size()) return std::nullopt;
  return value;
}

std::optional<Count> parse_scaled(std::string_view text, std::span<const Suffix> suffixes) {
  if (const auto plain = parse_whole_text<Count>(text)) return plain;
  std::string digits = replace_all(lower(trim(text)), "_", "");
  if (const auto plain = parse_whole_text<Count>(digits)) return plain;
  double factor = 1;
  for (const Suffix& suffix : suffixes) {
    if (!digits.ends_with(suffix.letters)) continue;
    factor = suffix.factor;
    digits.resize(digits.size() - suffix.letters.size());
    break;
  }
  const auto number = parse_number(digits);
  if (!number) return std::nullopt;
  const double scaled = *number * factor;
  const double whole = std::round(scaled);
  const double rounding_error = factor == 1 ? 0 : 4e-16 * std::abs(scaled);  // 4.1 * 1e6 is not exact in binary.
  if (std::abs(scaled - whole) > rounding_error || std::abs(whole) >= 0x1p63) return std::nullopt;
  return static_cast<Count>(whole);
}

}  // namespace

Count checked_product(std::string_view what, std::initializer_list<Count> factors) {
  Count product = 1;
  for (const Count factor : factors) {
    if (!__builtin_mul_overflow(product, factor, &product)) continue;
    fail("{} overflows: {} is more than 2^63", what, join_counts(factors, " x "));
  }
  return product;
}

std::vector<Count> divisors(Count value) {
  std::vector<Count> found;
  for (Count low = 1; low <= value / low; ++low) {
    if (value % low != 0) continue;
    found.push_back(low);
    if (low != value / low) found.push_back(value / low);
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::string nearest_divisors(Count whole, Count wanted) {
  const std::vector<Count> all = divisors(whole);
  const auto above = std::lower_bound(all.begin(), all.end(), wanted);
  if (above == all.end()) return std::to_string(all.back());
  if (above == all.begin() || *above == wanted) return std::to_string(*above);
  return fmt::format("{} or {}", *(above - 1), *above);
}

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse_whole_text<double>(trim(text));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<Count> parse_count(std::string_view text) {
  static constexpr Suffix suffixes[] = {{"ki", 0x1p10}, {"mi", 0x1p20}, {"gi", 0x1p30}, {"ti", 0x1p40},
                                        {"m", 1e6},     {"g", 1e9},     {"b", 1e9},     {"t", 1e12}};
  return parse_scaled(text, suffixes);
}

std::optional<Count> parse_bytes(std::string_view text) {
  static constexpr Suffix suffixes[] = {
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}, {"kb", 0x1p10}, {"mb", 0x1p20},
      {"gb", 0x1p30},  {"tb", 0x1p40},  {"ki", 0x1p10},  {"mi", 0x1p20},  {"gi", 0x1p30}, {"ti", 0x1p40},
      {"k", 0x1p10},   {"m", 0x1p20},   {"g", 0x1p30},   {"t", 0x1p40},   {"b", 1}};
  return parse_scaled(text, suffixes);
}

std::optional<std::vector<RankRange>> parse_ranges(std::string_view text) {
  std::vector<RankRange> ranges;
  for (const std::string_view item : split(text, ',')) {
    const std::vector<std::string_view> ends = split(item, '-');
    const auto first = parse_count(ends.front());
    const auto last = parse_count(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last) return std::nullopt;
    ranges.push_back({*first, *last});
  }
  return ranges;
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

}  // namespace tutti
