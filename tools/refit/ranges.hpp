#pragma once

#include "problem.hpp"

// The range that a prediction gives for nine runs in ten, from the errors on sources that were left out of the fit.

namespace tutti::refit {

/// How many sources have a run with each trait.
std::map<std::string, int> trait_sources(const Samples& samples);

/// Also prints how many of each source's runs lie in the range that the other sources give.
MeasuredError fit_unit_error(const Samples& samples, const Errors& left_out);

}  // namespace tutti::refit
