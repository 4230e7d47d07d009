#pragma once

#include <functional>

#include "cluster/cluster.hpp"
#include "plan/search_options.hpp"

namespace tutti {

/// The layouts of a model on so many GPUs.
class SearchSpace {
 public:
  /// The options must outlive it. Throws InputError if they do not suit each other, the model or the cluster.
  SearchSpace(const SearchOptions& options, const Model& model, const Cluster& cluster, Warnings& warnings);

  /// `visit` gets each job, valid or not, and may change only its split. `new_layers` is true when the job may differ
  /// from the one before in what `Framework::implement` depends on.
  void for_each(const std::function<void(Job& job, bool new_layers)>& visit) const;

  Count gpus() const { return *options_.job.gpus; }
  bool holds_split() const { return options_.job.stage_layers.has_value(); }
  bool wants_best_split() const { return options_.job.best_split; }

 private:
  class Walk;

  void list_batch_targets();

  const SearchOptions& options_;
  std::vector<Job> drafts_;  ///< One for each framework.
  Count nvlink_domain_ = 0;
  Count node_gpus_ = 0;
  std::vector<Count> batch_targets_;  ///< Sequences. Empty if the global batch is held.
  Count least_batch_ = 0;
};

}  // namespace tutti
