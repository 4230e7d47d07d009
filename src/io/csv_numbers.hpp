#pragma once

#include "io/csv.hpp"

namespace tutti {

/// Rewrites the table's numbers with a decimal point and no marks between thousands. `kinds` has one for each column.
/// Whether 1,024 or 1.024 is above a thousand follows from the other numbers, the column and the separator; where
/// those do not tell, it throws InputError.
void undo_local_numbers(CsvTable& table, std::span<const CsvColumn::Kind> kinds, char separator,
                        std::string_view source, Warnings& warnings);

}  // namespace tutti
