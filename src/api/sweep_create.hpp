#pragma once

#include "api/sweep.hpp"
#include "sweep/create.hpp"

// The subcommands of `tutti sweep` that add runs.

namespace tutti::api {

struct SweepCreateRequest {
  SweepFolder folder;
  bool dry_run = false;
  sweep::Settings settings;  ///< Without their title.
  Cluster cluster;
  sweep::Search search;      ///< Of a sweep of layouts.
  std::string model_name;    ///< For the title, since the search has only its shape.
  std::vector<Count> nodes;  ///< Of a network sweep.
};

const OptionGroups& sweep_create_options();
SweepCreateRequest read_sweep_create(const Options& given, Warnings& warnings);
sweep::AddedRuns sweep_create(SweepCreateRequest request, Context& context);

struct SweepRefineRequest {
  SweepFolder folder;
  std::optional<Count> top;
  bool dry_run = false;
  sweep::Settings settings;
};

const OptionGroups& sweep_refine_options();
SweepRefineRequest read_sweep_refine(const Options& given);
/// Saves the calibrated cluster in the folder, in a dry run too.
sweep::AddedRuns sweep_refine(const SweepRefineRequest& request, Context& context);

}  // namespace tutti::api
