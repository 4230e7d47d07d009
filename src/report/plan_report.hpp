#pragma once

#include "report/report.hpp"
#include "results/plan.hpp"

namespace tutti {

Report report_of(PlanResult result);

/// What a layout's report says besides the layout.
struct PlanContext {
  const Cluster& cluster;
  bool batch_searched = false;
  double budget_tokens = 0;  ///< Above 0, each layout gets the days and GPU-hours to train on so many.
  bool beside_file = false;  ///< The flags must also replace the split of a --from file.
};

/// The layout's degrees, its flags and the headline of its prediction.
Value layout_value(const PlannedLayout& planned, const PlanContext& context);

/// The model, the framework, the GPUs and the batch. `found` is any job of the search.
std::string search_title(const Job& found, std::span<const Count> gpu_counts, bool any_framework, bool batch_searched);

// Both take the report's data.
void print_plan(const Value& plan, std::ostream& out);
void print_plan_csv(const Value& plan, std::ostream& out);

}  // namespace tutti
