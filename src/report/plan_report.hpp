#pragma once

#include "report/report.hpp"
#include "report/serving_report.hpp"
#include "results/plan.hpp"

namespace tutti {

Report report_of(PlanResult result);

/// What a layout's report says besides the layout.
struct PlanContext {
  const Cluster& cluster;
  bool batch_searched = false;
  Budget budget;             ///< If it is given, each layout gets the time to train.
  bool beside_file = false;  ///< The flags must also replace the split of a --from file.
  bool is_finetune = false;  ///< And its offload and shard group.
};

/// The layout's degrees, its flags and the headline of its prediction.
Value layout_value(const PlannedLayout& planned, const PlanContext& context);

/// The model, the framework, the GPUs and the batch. `found` is any job of the search.
std::string search_title(const Job& found, std::span<const Count> gpu_counts, bool any_framework, bool batch_searched);

// Both take the report's data.
void print_plan(const Value& plan, std::ostream& out);
void print_plan_csv(const Value& plan, std::ostream& out);

}  // namespace tutti
