#pragma once

#include "plan/search.hpp"

namespace tutti {

/// The best layout of a second search, which holds more options fixed, beside a plan's winner.
struct LayoutComparison {
  enum class Outcome : std::uint8_t { invalid, does_not_fit, faster, best, slower };

  Outcome outcome = Outcome::invalid;
  std::string fault;                    ///< Why it is invalid.
  std::optional<PlannedLayout> layout;  ///< Unless it is.
  double slowdown = 0;                  ///< Its time for each token over the winner's, less one.
  /// The parts of a step that explain most of that, with the seconds that each adds to it, most first.
  std::vector<std::pair<std::string, double>> losses_s;
};

LayoutComparison compare_with_winner(Plan rival, const PlannedLayout& winner);

}  // namespace tutti
