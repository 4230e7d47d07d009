#pragma once

#include "problem.hpp"

namespace tutti::refit {

struct LinkFit {
  Adjustment adjustment;
  std::string source;  ///< The text of src/cluster/fitted_links.cpp.

  /// Gives the cluster the links of this fit, whatever it held.
  void apply_to(Cluster& cluster) const;
};

/// Fits the links to a table of collectives. Prints the errors, and adds each row's to `errors`.
LinkFit refit_links(const std::string& path, bool leave_out, Table& errors, Warnings& warnings);

}  // namespace tutti::refit
