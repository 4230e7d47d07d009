#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct CsvRow {
  int line = 0;                    ///< In the file, from 1.
  std::vector<std::string> cells;  ///< One per column, trimmed.
};

struct CsvTable {
  std::vector<std::string> columns;  ///< In lower case, with underscores for spaces and hyphens.
  std::vector<CsvRow> rows;
};

/// Reads a table as people save it: commas, tabs, or semicolons with numbers like 1.234,5 (given back as 1234.5), with
/// blank rows, # comments and a title. The header is the first row that holds one of `known_columns`.
/// Throws InputError with `source`, the line and the cause.
/// `first_line` is the number of the line with which `text` begins.
CsvTable parse_csv(std::string_view text, std::string_view source, std::span<const std::string_view> known_columns,
                   int first_line = 1);

}  // namespace tutti
