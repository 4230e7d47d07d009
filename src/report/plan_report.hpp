#pragma once

#include <iosfwd>

#include "plan/search.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// What a plan's report says besides the layouts.
struct PlanContext {
  const Cluster& cluster;
  bool batch_searched = false;
  double budget_tokens = 0;  ///< Above 0, each layout gets the days and GPU-hours to train on so many.
  bool beside_file = false;  ///< The flags must also replace the split of a --from file.
};

/// The layout's degrees, its flags and the headline of its prediction.
Value layout_value(const PlannedLayout& planned, const PlanContext& context);

/// `layouts`, `considered`, `outranked`, `rejected` and, if none fits, `nearest`. Layouts after the first `most` count
/// as outranked.
Value plan_value(const Plan& plan, Count most, const PlanContext& context);

/// Why the best layout of `rival`, a plan with more options held, did not beat `winner`, a `layout_value`.
Value verdict_value(const Plan& rival, const Value& winner, const PlanContext& context);

void print_plan(const Value& plan, std::ostream& out);
void print_plan_csv(const Value& plan, std::ostream& out);

}  // namespace tutti
