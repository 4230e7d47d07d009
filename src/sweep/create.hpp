#pragma once

#include "plan/search.hpp"
#include "results/sweep.hpp"
#include "sweep/settings.hpp"
#include "tutti/base/value.hpp"

// A run's run.json holds its `gpus`, `nodes`, `held_gpus` and `time_limit_s`. That of a layout adds its `job`, as in a
// job file, its `prediction`, as `tutti plan` gives it, and the name and digest of its `config`.

namespace tutti::sweep {

/// Makes the folder a sweep, or checks that it is one with these settings and this cluster. Throws InputError if it
/// holds anything else.
void open_sweep(const std::string& sweep, const Settings& settings, const Cluster& cluster, Warnings& warnings);

struct Search {
  Model model;
  std::vector<Count> gpu_counts;
  SearchOptions options;  ///< For any one of those counts.
};

/// Parses `settings.search`. Loading a sweep does not, so that its jobs can be listed and cancelled whatever that
/// holds.
Search stored_search(const Settings& settings, Warnings& warnings);

/// The `top` best layouts that fit, for each count of GPUs in `search`, with the framework's warnings for each
/// count's first. Throws Error if there is none.
std::vector<PlannedLayout> best_layouts(const Search& search, const Cluster& cluster, const SearchSettings& settings,
                                        Warnings& warnings);

/// Both throw InputError if no script can be made from the settings.
std::vector<NewRun> layout_runs(const Settings& settings, const Cluster& cluster,
                                std::span<const PlannedLayout> layouts, Warnings& warnings);
std::vector<NewRun> network_runs(const Settings& settings, const Cluster& cluster, std::span<const Count> nodes,
                                 Warnings& warnings);

/// Writes those that the sweep lacks, each whole or not at all, and gives them with their numbers.
std::vector<NewRun> add_runs(const std::string& sweep, const Settings& settings, const Cluster& cluster,
                             std::vector<NewRun> runs, bool dry_run);

Value load_run_record(const std::string& run_folder);

/// Tells whether a config file has been edited.
std::string digest_of_config(std::string_view text);

}  // namespace tutti::sweep
