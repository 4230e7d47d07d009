#include "io/csv.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "io/csv_numbers.hpp"
#include "io/limits.hpp"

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

  bool at_hash() const {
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
CsvHeader try_csv_header(std::string_view text, std::span<const CsvColumn> known) {
  CsvHeader best;
  for (const char separator : {',', ';', '\t'}) {
    CsvHeader header{.separator = separator};
    CsvScanner scanner{.rest = text.substr(0, text.find('\n')), .separator = separator};
    if (scanner.at_hash() || !scanner.read_row(header.columns)) continue;
    for (std::string& column : header.columns) {
      column = replace_all(replace_all(lower(column), " ", "_"), "-", "_");
      header.known += std::ranges::count(known, column, &CsvColumn::name);
    }
    if (header.known > best.known) best = std::move(header);
  }
  return best;
}

std::vector<std::string> read_csv_header(CsvScanner& scanner, std::string_view source,
                                         std::span<const CsvColumn> known) {
  CsvHeader header;
  while (header.known == 0) {
    if (scanner.rest.empty()) {
      std::vector<std::string_view> names;
      for (const CsvColumn& column : known.first(std::min<std::size_t>(known.size(), 12))) names.push_back(column.name);
      fail("{}: no row names the columns; a header needs one of: {}", source, join(names, ", "));
    }
    check_interrupt();
    header = try_csv_header(scanner.rest, known);
    scanner.skip_line();
    // A title may hold a column's name by chance.
    if (header.known == 1 && try_csv_header(scanner.rest, known).known > 1) header.known = 0;
  }
  scanner.separator = header.separator;
  while (header.columns.back().empty()) header.columns.pop_back();
  if (std::ssize(header.columns) > limits::columns)
    fail("{}: line {}: has more than the limit of {} columns", source, scanner.line - 1, limits::columns);
  std::vector<std::string_view> sorted(header.columns.begin(), header.columns.end());
  std::ranges::sort(sorted);
  const auto twice = std::ranges::adjacent_find(sorted, [](auto a, auto b) { return !a.empty() && a == b; });
  if (twice != sorted.end()) fail("{}: line {}: the column {} appears twice", source, scanner.line - 1, *twice);
  return header.columns;
}

/// A # begins a comment, or a label such as #1 in a row that has a cell for each column.
bool at_csv_comment(const CsvScanner& scanner, std::span<const CsvColumn::Kind> kinds) {
  if (!scanner.at_hash()) return false;
  CsvScanner line{.rest = text_before(scanner.rest, "\n"), .separator = scanner.separator};
  std::vector<std::string> cells;
  if (kinds.size() == 1 || kinds.front() != CsvColumn::Kind::label || !line.read_row(cells)) return true;
  const auto filled = std::ranges::count_if(cells, [](const std::string& cell) { return !cell.empty(); });
  while (cells.size() > kinds.size() && cells.back().empty()) cells.pop_back();
  // A spreadsheet pads a comment with empty cells.
  return cells.size() != kinds.size() || filled == 1;
}

}  // namespace

CsvTable parse_csv(std::string_view text, std::string_view source, std::span<const CsvColumn> known, Warnings& warnings,
                   int first_line) {
  CsvScanner scanner{.rest = text, .line = first_line};
  CsvTable table{.columns = read_csv_header(scanner, source, known)};
  const std::size_t width = table.columns.size();
  std::vector<CsvColumn::Kind> kinds;
  for (const std::string& name : table.columns) {
    const auto column = std::ranges::find(known, name, &CsvColumn::name);
    kinds.push_back(column == known.end() ? CsvColumn::Kind::label : column->kind);
  }
  while (!scanner.rest.empty()) {
    check_interrupt();
    if (at_csv_comment(scanner, kinds)) {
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
  undo_local_numbers(table, kinds, scanner.separator, source, warnings);
  return table;
}

}  // namespace tutti
