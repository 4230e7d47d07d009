#pragma once

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "inputs/job_source.hpp"
#include "plan/search.hpp"

// What `plan` and `sweep` make of their options before they search.

namespace tutti::api {

/// What a search starts from.
struct SearchInput {
  Model model;
  Cluster cluster;
  std::vector<Count> gpu_counts;
  SearchOptions search;  ///< For the first of those counts.
  Options spelled;       ///< What all this was read from, for a sweep to store and for --why to vary.
  std::optional<FineTuning> file;
  std::optional<JobSource> source;
};

/// A command's own groups, followed by the limits', the job's with a list for --gpus, the model's and the cluster's.
OptionGroups with_search(OptionGroups own);

/// A --from file gives the model, the batch and the framework's settings. Its layout is dropped, to be searched.
/// So is a fine-tuning program's framework, unless a flag names it or one of its settings.
/// For a serving engine, if that is allowed, it gives only `spelled`.
SearchInput load_search_input(const Options& given, Warnings& warnings, bool may_serve = false);

/// --top, which is the largest Count for "all".
Given<Count> read_top(OptionReader& in, std::string_view help);

/// The context must outlive what is returned.
SearchSettings showing_progress(SearchSettings settings, Context& context);

}  // namespace tutti::api
