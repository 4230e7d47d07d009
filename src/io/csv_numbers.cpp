#include "io/csv_numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "io/place.hpp"

namespace tutti {
namespace {

/// Such as 32.000 or 4.194.304 for a point.
bool groups_thousands(std::string_view digits, char mark) {
  if (digits.size() < 5 || digits.size() % 4 == 0 || digits.front() == '0') return false;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    if ((digits.size() - i) % 4 == 0 ? digits[i] != mark : digits[i] < '0' || digits[i] > '9') return false;
  }
  return true;
}

/// The cell in tutti's spelling, if it is a number with this decimal mark and the other one between thousands.
std::optional<std::string> plain_number(std::string_view cell, char decimal_mark) {
  const char thousands_mark = decimal_mark == ',' ? '.' : ',';
  const std::size_t first = cell.starts_with('-') || cell.starts_with('+') ? 1 : 0;
  const std::size_t end =
      std::min(cell.find_first_not_of(std::string("0123456789") + thousands_mark, first), cell.size());
  const std::string_view whole = cell.substr(first, end - first);
  std::string_view rest = cell.substr(end);
  if (!is_digits(whole) && !groups_thousands(whole, thousands_mark)) return std::nullopt;
  const bool has_decimals = rest.starts_with(decimal_mark);
  if (has_decimals) rest.remove_prefix(1);
  if (rest.find_first_not_of("0123456789eE+-%KMGTBi") != std::string_view::npos) return std::nullopt;
  std::string plain(cell.substr(0, end));
  std::erase(plain, thousands_mark);
  return plain.append(has_decimals ? "." : "").append(rest);
}

/// Turns 1 024,5 and 1'024.5 into 1024,5 and 1024.5.
void drop_thousands_spaces(std::string& cell) {
  const std::string spaced = replace_all(replace_all(cell, "\u202F", " "), "'", " ");
  if (groups_thousands(std::string_view(spaced).substr(0, spaced.find_first_of(".,")), ' '))
    cell = replace_all(spaced, " ", "");
}

struct DoubtfulCell {
  std::string* text;
  int line;
  bool is_count;
};

/// Which decimal marks the cells that have one reading show.
struct ShownMarks {
  bool point = false;
  bool comma = false;
};

/// Of a cell with two readings. Nothing if it cannot be told.
std::optional<char> decimal_mark_of(const DoubtfulCell& cell, ShownMarks shown, char separator) {
  const bool has_comma = contains(*cell.text, ",");
  // A count has no decimals, unless a spreadsheet pads it with zeros.
  if (has_comma && cell.is_count && !parse_count(*plain_number(*cell.text, ','))) return '.';
  if (!has_comma && separator == ',') return shown.comma && !shown.point ? std::nullopt : std::optional('.');
  if (shown.point != shown.comma) return shown.point ? '.' : ',';
  if (shown.point) return std::nullopt;
  if (separator == ';') return has_comma ? std::optional(',') : std::nullopt;
  return separator == '\t' && has_comma ? std::nullopt : std::optional('.');
}

}  // namespace

void undo_local_numbers(CsvTable& table, std::span<const CsvColumn::Kind> kinds, char separator,
                        std::string_view source, Warnings& warnings) {
  using Kind = CsvColumn::Kind;
  ShownMarks shown;
  std::vector<DoubtfulCell> doubtful;
  for (CsvRow& row : table.rows) {
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      std::string& cell = row.cells[i];
      if (kinds[i] < Kind::count) continue;
      drop_thousands_spaces(cell);
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const std::optional<std::string> by_point = plain_number(cell, '.');
      const std::optional<std::string> by_comma = plain_number(cell, ',');
      if (by_point && by_comma) {
        doubtful.push_back({&cell, row.line, kinds[i] == Kind::count});
      } else if (by_point) {
        cell = *by_point;
        shown.point = true;
      } else if (by_comma && (kinds[i] == Kind::number || parse_count(*by_comma) || parse_bytes(*by_comma))) {
        cell = *by_comma;
        shown.comma = true;
      }
    }
  }
  // Semicolons are a sign of decimal commas, and a measured 1,234 between them confirms it.
  const auto confirms = [](const DoubtfulCell& cell) { return !cell.is_count && contains(*cell.text, ","); };
  if (separator == ';' && !shown.point && std::ranges::any_of(doubtful, confirms)) shown.comma = true;

  bool warned = false;
  for (const DoubtfulCell& cell : doubtful) {
    const std::string_view mark = contains(*cell.text, ",") ? "comma" : "point";
    const std::optional<char> decimal_mark = decimal_mark_of(cell, shown, separator);
    if (!decimal_mark) {
      Place{source, cell.line}.reject(fmt::format(
          "the {} in {} may mark decimals or thousands; remove it, or add a fourth decimal", mark, *cell.text));
    }
    const std::string plain = *plain_number(*cell.text, *decimal_mark);
    if (confirms(cell) && !shown.point && !shown.comma && !std::exchange(warned, true)) {
      warnings.add(fmt::format("{}: line {}: {} is read as {}; for decimals, write a point", source, cell.line,
                               *cell.text, plain));
    }
    *cell.text = plain;
  }
}

}  // namespace tutti
