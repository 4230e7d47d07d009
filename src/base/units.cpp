#include "base/units.hpp"

#include <fmt/core.h>

#include <cmath>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace tutti {
namespace {

std::string three_digits(double value, std::string_view unit) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f} {}", value, size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2, unit);
}

std::string in_largest_unit(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; std::abs(value) >= step - 0.5 && unit + 1 != units.end(); ++unit) value /= step;
  return three_digits(value, *unit);
}

}  // namespace

std::string human_bytes(double bytes) {
  if (std::abs(bytes) < 1024) return fmt::format("{:.0f} B", bytes);
  return in_largest_unit(bytes / 1024, 1024, {"KiB", "MiB", "GiB", "TiB", "PiB"});
}

std::string human_seconds(double seconds) {
  if (seconds == 0) return "0 s";
  return in_largest_unit(seconds * 1e6, 1000, {"us", "ms", "s"});
}

std::string human_count(double count) {
  if (std::abs(count) < 1000) return fmt::format("{:.0f}", count);
  return in_largest_unit(count / 1000, 1000, {"K", "M", "B", "T"});
}

std::string human_bandwidth(double bytes_per_second) {
  return in_largest_unit(bytes_per_second, 1000, {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"});
}

std::string percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

std::string with_commas(Count count) {
  std::string digits = std::to_string(count);
  const std::size_t sign = count < 0 ? 1 : 0;
  for (std::size_t at = digits.size(); at > sign + 3;) {
    at -= 3;
    digits.insert(at, 1, ',');
  }
  return digits;
}

std::string join_counts(std::span<const Count> counts, std::string_view separator) {
  std::string joined;
  for (const Count count : counts) joined.append(joined.empty() ? "" : separator).append(std::to_string(count));
  return joined;
}

std::string counted(Count count, std::string_view thing) {
  return fmt::format("{} {}{}", with_commas(count), thing, count == 1 ? "" : "s");
}

std::string name_ranks(std::span<const Count> ranks, std::size_t most) {
  if (ranks.size() < 2) return "rank " + join_counts(ranks, "");
  if (ranks.size() > most)
    return fmt::format("ranks {} and {} more", join_counts(ranks.first(most), ", "), ranks.size() - most);
  return fmt::format("ranks {} and {}", join_counts(ranks.first(ranks.size() - 1), ", "), ranks.back());
}

std::string name_ranks(std::span<const int> ranks) {
  return name_ranks(std::vector<Count>(ranks.begin(), ranks.end()));
}

}  // namespace tutti
