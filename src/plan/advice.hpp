#pragma once

#include <string>
#include <vector>

#include "plan/search.hpp"

namespace tutti {

/// A change after which a layout fits, with the figures of the fastest such.
struct Advice {
  std::string change;
  double peak_memory_gib = 0;
  double host_memory_gib = 0;
  double step_time_s = 0;
};

/// For options under which no layout fits: single changes, each tried by a search, after which one does.
std::vector<Advice> what_would_help(const SearchOptions& options, const Model& model, const Cluster& cluster);

}  // namespace tutti
