#pragma once

#include "problem.hpp"

namespace tutti::refit {

struct LinkFit {
  struct Fitted {
    std::string scope;  ///< A network, or a family of devices with NVLink.
    const Constant* constant = nullptr;
    double value = 0;
  };

  std::vector<Fitted> values;  ///< Only for scopes that were measured.
  std::string source;          ///< The text of src/cluster/fitted_links.cpp.

  /// Gives the cluster the links of this fit, whatever it held.
  void apply_to(Cluster& cluster) const;
};

/// Fits the links to a table of collectives. Prints the constants and the errors, and adds each row's to `errors`.
LinkFit refit_links(const std::string& path, bool leave_out, Table& errors, Warnings& warnings);

}  // namespace tutti::refit
