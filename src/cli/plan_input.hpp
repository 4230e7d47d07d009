#pragma once

#include "cli/command.hpp"
#include "plan/search.hpp"

// What `plan` and `sweep` make of their options before they search.

namespace tutti {

/// What a search starts from.
struct PlanInput {
  Options options;
  Model model;
  Cluster cluster;
  std::vector<Count> gpu_counts;  ///< Empty if the options give none.
};

/// A --from file gives the model, the batch and the framework's settings. Its layout is dropped, to be searched.
PlanInput load_plan_input(const Options& given, Warnings& warnings);

/// From --top and --exhaustive, with progress shown.
SearchSettings search_settings(const Options& options, Count default_top, Invocation& invocation);

/// The model, the framework, the GPUs and the batch. `found` is any job of the search.
std::string search_title(const PlanInput& input, const Job& found);

/// The options of a search for the layout that --why names, in which the other degrees are free, so that it is seen at
/// its best.
Options rival_options(const Options& options);

}  // namespace tutti
