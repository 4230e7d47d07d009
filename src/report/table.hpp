#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/value.hpp"

namespace tutti {

inline constexpr std::size_t terminal_columns = 100;

/// Rows of text under a header, for a terminal or as CSV.
class Table {
 public:
  explicit Table(std::vector<std::string> header) : rows_{std::move(header)} {}

  void add_row(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }

  /// Aligns columns of figures to the right and the others to the left, closer together if the terminal is too narrow
  /// otherwise. A header of empty cells is left out.
  void print(std::ostream& out) const;
  void print_csv(std::ostream& out) const;
  /// With the columns as close as `print` sets them.
  std::size_t least_width() const;

 private:
  std::vector<std::size_t> column_widths() const;

  std::vector<std::vector<std::string>> rows_;
};

/// With spaces for control characters, so that text from users' files cannot steer the terminal.
std::string printable(std::string text);

/// Quotes cells as needed, and keeps text that a spreadsheet would run as a formula from being one.
void print_csv_row(std::ostream& out, std::span<const std::string> cells);

/// Empty for null, and a list's items with spaces between them.
std::string csv_cell(const Value& value);

/// A column for each key that any of the objects has, with nested keys joined by an underscore.
void print_objects_csv(std::ostream& out, const Value::Array& objects);

/// Breaks the text at spaces so that it fits the terminal, with `indent` before each line but the first, of
/// which `used` columns are taken already.
void print_wrapped(std::ostream& out, std::string_view text, std::string_view indent = {}, std::size_t used = 0);

}  // namespace tutti
