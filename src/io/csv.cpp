#include "io/csv.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

struct CsvScanner {
  std::string_view rest;
  int line = 1;
  char separator = ',';

  void skip_line() {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
    ++line;
  }

  bool at_comment() const {
    const std::size_t first = rest.find_first_not_of(" \t");
    return first != std::string_view::npos && rest[first] == '#';
  }

  /// False if a quote is left open.
  bool read_row(std::vector<std::string>& cells) {
    for (;;) {
      while (rest.starts_with(' ')) rest.remove_prefix(1);
      std::string& cell = cells.emplace_back();
      if (rest.starts_with('"') && !read_quoted(cell)) return false;
      std::size_t stop = 0;
      while (stop < rest.size() && rest[stop] != separator && rest[stop] != '\n') ++stop;
      cell += trim(rest.substr(0, stop));
      const bool last = stop == rest.size() || rest[stop] == '\n';
      rest.remove_prefix(std::min(stop + 1, rest.size()));
      if (last) break;
    }
    ++line;
    return true;
  }

  bool read_quoted(std::string& cell) {
    for (;;) {
      const std::size_t closing = rest.find('"', 1);
      if (closing == std::string_view::npos) return false;
      cell += rest.substr(1, closing - 1);
      rest.remove_prefix(closing + 1);
      if (!rest.starts_with('"')) break;
      cell += '"';
    }
    line += static_cast<int>(std::ranges::count(cell, '\n'));
    cell = std::string(trim(cell));
    return true;
  }
};

struct CsvHeader {
  std::vector<std::string> columns;
  char separator = ',';
  std::ptrdiff_t known = 0;
};

/// The first line of `text` as a header, with the separator that gives the most known columns.
CsvHeader try_csv_header(std::string_view text, std::span<const std::string_view> known_columns) {
  CsvHeader best;
  for (const char separator : {',', ';', '\t'}) {
    CsvHeader header{.separator = separator};
    CsvScanner scanner{.rest = text.substr(0, text.find('\n')), .separator = separator};
    if (scanner.at_comment() || !scanner.read_row(header.columns)) continue;
    for (std::string& column : header.columns) {
      column = replace_all(replace_all(lower(column), " ", "_"), "-", "_");
      header.known += std::ranges::count(known_columns, column);
    }
    if (header.known > best.known) best = std::move(header);
  }
  return best;
}

std::vector<std::string> read_csv_header(CsvScanner& scanner, std::string_view source,
                                         std::span<const std::string_view> known_columns) {
  CsvHeader header;
  while (header.known == 0) {
    if (scanner.rest.empty()) {
      fail("{}: no row names the columns; a header needs one of: {}", source,
           join(known_columns.first(std::min<std::size_t>(known_columns.size(), 12)), ", "));
    }
    header = try_csv_header(scanner.rest, known_columns);
    scanner.skip_line();
    // A title may hold a column's name by chance.
    if (header.known == 1 && try_csv_header(scanner.rest, known_columns).known > 1) header.known = 0;
  }
  scanner.separator = header.separator;
  while (header.columns.back().empty()) header.columns.pop_back();
  std::vector<std::string_view> sorted(header.columns.begin(), header.columns.end());
  std::ranges::sort(sorted);
  const auto twice = std::ranges::adjacent_find(sorted, [](auto a, auto b) { return !a.empty() && a == b; });
  if (twice != sorted.end()) fail("{}: line {}: the column {} appears twice", source, scanner.line - 1, *twice);
  return header.columns;
}

/// Turns 1,5 into 1.5 and 1.234,5 into 1234.5. Between tabs 1,024 may be either, so it stays for the caller to refuse.
/// False if the cell stays.
bool undo_decimal_comma(std::string& cell, char separator) {
  const std::size_t comma = cell.find(',');
  if (comma == std::string::npos || comma == 0 || comma + 1 == cell.size()) return false;
  if (cell.find_first_not_of("0123456789.+-") != comma) return false;
  if (cell.find_first_not_of("0123456789eE+-%MGB", comma + 1) != std::string::npos) return false;
  if (separator == '\t' && cell.size() - comma == 4 && comma <= 3 && cell.front() != '0') return false;
  std::erase(cell, '.');
  cell[cell.find(',')] = '.';
  return true;
}

/// Such as 32.000 or 4.194.304.
bool may_group_thousands(std::string_view cell) {
  if (cell.size() < 5 || cell.size() % 4 == 0 || cell.front() == '0') return false;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if ((cell.size() - i) % 4 == 0 ? cell[i] != '.' : cell[i] < '0' || cell[i] > '9') return false;
  }
  return true;
}

/// Where decimals have commas, points group thousands. The other cells tell which kind of table this is.
void undo_local_numbers(CsvTable& table, char separator, std::string_view source) {
  bool commas = false;
  bool points = false;
  std::vector<std::pair<std::string*, int>> doubtful;
  for (CsvRow& row : table.rows) {
    for (std::string& cell : row.cells) {
      if (undo_decimal_comma(cell, separator)) {
        commas = true;
      } else if (may_group_thousands(cell)) {
        doubtful.emplace_back(&cell, row.line);
      } else if (cell.find('.') != std::string::npos && parse_number(cell)) {
        points = true;
      }
    }
  }
  if (!commas && (points || separator == '\t')) return;
  for (const auto& [cell, line] : doubtful) {
    if (commas == points && std::ranges::count(*cell, '.') == 1) {
      fail("{}: line {}: the point in {} may mark decimals or thousands; remove it, or add a fourth decimal", source,
           line, *cell);
    }
    std::erase(*cell, '.');
  }
}

}  // namespace

CsvTable parse_csv(std::string_view text, std::string_view source, std::span<const std::string_view> known_columns,
                   int first_line) {
  CsvScanner scanner{.rest = text, .line = first_line};
  CsvTable table{.columns = read_csv_header(scanner, source, known_columns)};
  const std::size_t width = table.columns.size();
  while (!scanner.rest.empty()) {
    if (scanner.at_comment()) {
      scanner.skip_line();
      continue;
    }
    CsvRow row{.line = scanner.line};
    if (!table.rows.empty()) row.cells.reserve(width);
    if (!scanner.read_row(row.cells)) fail("{}: line {}: a quote is opened and never closed", source, row.line);
    if (std::ranges::all_of(row.cells, &std::string::empty)) continue;
    while (row.cells.size() > width && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() != width) {
      const bool stray_comma = row.cells.size() > width && scanner.separator == ',';
      fail("{}: line {}: the row has {} cells, but the header has {}{}", source, row.line, row.cells.size(), width,
           stray_comma ? "; a cell that holds a comma needs quotes" : "");
    }
    table.rows.push_back(std::move(row));
  }
  if (scanner.separator != ',') undo_local_numbers(table, scanner.separator, source);
  return table;
}

}  // namespace tutti
