#pragma once

#include <iosfwd>

#include "results/diagnose.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// The versioned document that `diagnose --format json` prints.
Value diagnose_data(const DiagnoseResult& result);

void print_diagnosis(const DiagnoseResult& result, std::ostream& out);
/// A row for each rank.
void print_diagnosis_csv(const DiagnoseResult& result, std::ostream& out);

}  // namespace tutti
