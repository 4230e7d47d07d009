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

/// Layouts within this share of the best are ties: far less than a prediction's error.
inline constexpr double tie_share = 0.01;

/// Whether `a` has fewer kinds of parallelism and other features to set up than `b`, or as many and smaller replicas.
bool is_simpler(const Job& a, const Job& b);

}  // namespace tutti
