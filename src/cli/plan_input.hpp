#pragma once

#include "cli/command.hpp"
#include "cluster/cluster.hpp"
#include "model/model.hpp"

namespace tutti {

/// What a search starts from.
struct PlanInput {
  Options options;
  Model model;
  Cluster cluster;
};

/// A --from file gives the model, the batch and the framework's settings. Its layout is dropped, to be searched.
PlanInput load_plan_input(const Options& given, Warnings& warnings);

}  // namespace tutti
