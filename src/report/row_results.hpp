#pragma once

#include <iosfwd>
#include <span>
#include <string_view>

#include "tutti/base/value.hpp"

// The results of a table of jobs or collectives: a list of objects with an id, and `columns` or an error.

namespace tutti {

void print_row_results(std::ostream& out, const Value& rows, std::span<const std::string_view> columns);

/// Also gives each row's error and warnings.
void print_row_results_csv(std::ostream& out, const Value& rows, std::span<const std::string_view> columns);

}  // namespace tutti
