#pragma once

#include <string_view>

#include "base/interrupt.hpp"
#include "base/text.hpp"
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
    check_interrupt();
    const std::string_view line = text_before(text, "\n");
    text.remove_prefix(line.size() < text.size() ? line.size() + 1 : line.size());
    visit(line, place);
  }
}

}  // namespace tutti
