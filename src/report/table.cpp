#include "report/table.hpp"

#include <algorithm>
#include <ostream>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::size_t terminal_columns = 100;

std::size_t shown_width(std::string_view text) {
  const auto starts_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; };
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

bool reads_as_figure(std::string_view cell) {
  if (cell.find(", ") != std::string_view::npos) return false;
  const std::size_t first = cell.find_first_not_of("+-~<>");
  return first == std::string_view::npos || (cell[first] >= '0' && cell[first] <= '9');
}

// Flags such as "--tp 8" begin like a formula, but cannot call anything.
bool could_run_as_formula(std::string_view cell) {
  if (cell.empty() || std::string_view("=+-@\t\r").find(cell[0]) == std::string_view::npos) return false;
  if (cell.starts_with("--") && cell.find_first_of("(|!") == std::string_view::npos) return false;
  return cell != "-" && !parse_number(cell);
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(text.begin(), text.end(), [](char byte) { return (byte >= 0 && byte < ' ') || byte == 0x7F; }, ' ');
  return text;
}

void Table::print(std::ostream& out) const {
  std::vector<std::size_t> widths;
  std::vector<bool> figures;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    figures.resize(widths.size(), true);
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], shown_width(row[i]));
      if (&row != &rows_.front() && !reads_as_figure(row[i])) figures[i] = false;
    }
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - shown_width(row[i]), ' ');
      line += figures[i] ? padding + printable(row[i]) : printable(row[i]) + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    if (!line.empty() || &row != &rows_.front()) out << line << '\n';
  }
}

void Table::print_csv(std::ostream& out) const {
  for (const auto& row : rows_) print_csv_row(out, row);
}

void print_csv_row(std::ostream& out, std::span<const std::string> cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    const bool quoted = cell.find_first_of(",\"\r\n") != std::string::npos;
    if (quoted) line += '"';
    if (could_run_as_formula(cell)) line += '\'';
    line += quoted ? replace_all(cell, "\"", "\"\"") + '"' : cell;
  }
  out << line << '\n';
}

void print_wrapped(std::ostream& out, std::string_view text, std::string_view indent, std::size_t used) {
  bool first = true;
  for (const std::string_view word : split_words(text)) {
    if (!first && used + 1 + shown_width(word) > terminal_columns) {
      out << '\n' << indent;
      used = indent.size();
    } else if (!first) {
      out << ' ';
      ++used;
    }
    out << printable(std::string(word));
    used += shown_width(word);
    first = false;
  }
  out << '\n';
}

}  // namespace tutti
