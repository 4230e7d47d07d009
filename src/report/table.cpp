#include "report/table.hpp"

#include <algorithm>
#include <numeric>
#include <ostream>

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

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

void flatten_keys(const Value& object, const std::string& prefix, Value& flat) {
  for (const auto& [key, value] : object.as_object()) {
    if (value.is_object()) {
      flatten_keys(value, prefix + key + "_", flat);
    } else {
      flat.set(prefix + key, value);
    }
  }
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return text;
}

std::vector<std::size_t> Table::column_widths() const {
  std::vector<std::size_t> widths;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], shown_width(row[i]));
  }
  return widths;
}

std::size_t Table::least_width() const {
  const std::vector<std::size_t> widths = column_widths();
  return std::accumulate(widths.begin(), widths.end(), std::max<std::size_t>(widths.size(), 1) - 1);
}

void Table::print(std::ostream& out) const {
  const std::vector<std::size_t> widths = column_widths();
  std::vector<bool> figures(widths.size(), true);
  for (const auto& row : std::span(rows_).subspan(1)) {
    for (std::size_t i = 0; i < row.size(); ++i) figures[i] = figures[i] && reads_as_figure(row[i]);
  }
  const std::string_view gap = least_width() + widths.size() > terminal_columns + 1 ? " " : "  ";
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - shown_width(row[i]), ' ');
      line += figures[i] ? padding + printable(row[i]) : printable(row[i]) + padding;
      line += gap;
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

std::string csv_cell(const Value& value) {
  if (!value.is_array()) return value.is_null() ? "" : value.to_text();
  std::vector<std::string> items;
  for (const Value& item : value.as_array()) items.push_back(csv_cell(item));
  return join(items, " ");
}

void print_objects_csv(std::ostream& out, const Value::Array& objects) {
  std::vector<std::string> columns;
  std::vector<Value> rows(objects.size());
  for (std::size_t i = 0; i < objects.size(); ++i) {
    flatten_keys(objects[i], "", rows[i]);
    for (const auto& [key, value] : rows[i].as_object()) {
      if (std::ranges::count(columns, key) == 0) columns.push_back(key);
    }
  }
  Table table(columns);
  for (const Value& row : rows) {
    std::vector<std::string> cells;
    for (const std::string& column : columns) {
      const Value* cell = row.find(column);
      cells.push_back(cell != nullptr ? csv_cell(*cell) : "");
    }
    table.add_row(std::move(cells));
  }
  table.print_csv(out);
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
