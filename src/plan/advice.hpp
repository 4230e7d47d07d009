#pragma once

#include <string>
#include <vector>

#include "plan/search.hpp"

namespace tutti {

/// For options under which no layout fits: single changes, each tried by a search, after which one does.
std::vector<std::string> what_would_help(const SearchOptions& options, const Model& model, const Cluster& cluster);

}  // namespace tutti
