#pragma once

#include <string>

#include "base/warnings.hpp"
#include "report/table.hpp"

namespace tutti::refit {

/// Fits the engine's constants on top of the presets' others. Prints them and the errors, and gives the text of
/// src/cluster/fitted_serving.cpp.
std::string refit_serving(const std::string& path, bool leave_out, Table& errors, Warnings& warnings);

}  // namespace tutti::refit
