#pragma once

#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// A spot in a file, for reading what stands there and saying what is wrong with it.
struct Place {
  std::string_view source;
  Count number = 0;
  std::string_view unit = "line";

  /// Throws InputError "<source>: line N: <cause>".
  [[noreturn]] void reject(std::string_view cause) const;

  /// A whole number from 0 to `most`. `what` names it in the message.
  Count count(std::string_view text, std::string_view what, Count most) const;
  /// A finite number from 0 up.
  double amount(std::string_view text, std::string_view what) const;
};

/// Calls `visit(line, place)` for each line, in constant memory.
template <typename Visit>
void for_each_line(std::string_view text, std::string_view source, Visit visit) {
  for (Place place{source, 1}; !text.empty(); ++place.number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(line.size() < text.size() ? line.size() + 1 : line.size());
    visit(line, place);
  }
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What follows the first `marker`; empty if there is none.
constexpr std::string_view text_after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  return at == std::string_view::npos ? std::string_view() : text.substr(at + marker.size());
}

/// What precedes the first `marker`; all if there is none.
constexpr std::string_view text_before(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find(marker));
}

}  // namespace tutti
