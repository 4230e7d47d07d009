#include "io/place.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace tutti {

void Place::reject(std::string_view cause) const { fail("{}: {} {}: {}", source, unit, number, cause); }

Count Place::count(std::string_view text, std::string_view what, Count most) const {
  const std::optional<Count> value = parse_count(text);
  if (!value || *value < 0 || *value > most) {
    reject(fmt::format("{} is \"{:.40}\", but must be a whole number from 0 to {}", what, text, most));
  }
  return *value;
}

double Place::amount(std::string_view text, std::string_view what) const {
  constexpr double most = 1e19;  // Keeps sums and products of these finite.
  const std::optional<double> value = parse_number(text);
  if (!value || *value < 0 || *value > most) {
    reject(fmt::format("{} is \"{:.40}\", but must be a number from 0 to {}", what, text, most));
  }
  return *value;
}

}  // namespace tutti
