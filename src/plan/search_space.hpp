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

  using Visitor = std::function<void(Job& job, bool new_layers)>;

  /// Each has a framework and its settings, which its layouts share.
  std::size_t drafts() const { return drafts_.size(); }
  const Job& draft(std::size_t index) const { return drafts_[index].job; }

  /// `visit` gets each job of a draft, valid or not, and may change only its split. `new_layers` is true when the job
  /// may differ from the one before in what `Framework::implement` depends on.
  void for_each(std::size_t draft, const Visitor& visit) const;

  /// What the program that starts the job cannot run.
  std::optional<Rejection> check(const Job& job) const {
    return options_.program ? options_.program->check(job) : std::nullopt;
  }

  Count gpus() const { return *options_.job.gpus; }
  bool holds_split() const { return options_.job.stage_layers.has_value(); }
  bool wants_best_split() const { return options_.job.best_split; }

 private:
  class Walk;
  struct Draft {
    JobOptions held;
    Job job;
  };

  void add_draft(const JobOptions& held, const Model& model, Warnings& warnings);
  void list_batch_targets();

  const SearchOptions& options_;
  std::vector<Draft> drafts_;
  Count nvlink_domain_ = 0;
  Count node_gpus_ = 0;
  std::vector<Count> batch_targets_;  ///< Sequences. Empty if the global batch is held.
  Count least_batch_ = 0;
};

}  // namespace tutti
