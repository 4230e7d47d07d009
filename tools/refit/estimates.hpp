#pragma once

#include <set>
#include <string>
#include <vector>

#include "plan/calibration_fit.hpp"

namespace tutti::refit {

/// What a fit found for a constant wherever `scope` applies and no narrower one does.
struct Estimate {
  std::string key;
  std::string scope;
  double value = 0;
  double standard_error = 0;
  std::size_t rows = 0;  ///< That depend on it.
  std::set<std::string> sources;
};

/// One for each unknown that some observation depends on. Unknowns must be listed from wide scopes to narrow ones.
/// `jacobian` and `sources` are by observation.
std::vector<Estimate> estimates_of(const Adjustment& fitted, std::span<const Observation> observations,
                                   std::span<const JacobianRow> jacobian, std::span<const std::string> sources);

void print_estimates(std::string title, std::vector<Estimate> estimates);

}  // namespace tutti::refit
