#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/warnings.hpp"

namespace tutti {

struct CsvColumn {
  /// What its cells hold, which decides how commas, points and a leading # are read.
  enum class Kind : std::uint8_t {
    label,  ///< Any text, left as it is. Columns that are not known are of this kind.
    word,   ///< Or a list. Left as it is.
    count,  ///< A whole number.
    number  ///< Or other text, which stays.
  };

  std::string_view name;
  Kind kind = Kind::label;
};

struct CsvRow {
  int line = 0;                    ///< In the file, from 1.
  std::vector<std::string> cells;  ///< One per column, trimmed.
};

struct CsvTable {
  std::vector<std::string> columns;  ///< In lower case, with underscores for spaces and hyphens.
  std::vector<CsvRow> rows;
};

/// Reads a table as people save it: with commas, tabs or semicolons, blank rows, # comments and a title. The header is
/// the first row that names one of `known`. Numbers such as 1.234,5 and "1,234.5" are given back as 1234.5.
/// Throws InputError with `source`, the line and the cause.
/// `first_line` is the number of the line with which `text` begins.
CsvTable parse_csv(std::string_view text, std::string_view source, std::span<const CsvColumn> known, Warnings& warnings,
                   int first_line = 1);

}  // namespace tutti
