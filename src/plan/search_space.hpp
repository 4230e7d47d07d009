#pragma once

#include <functional>
#include <span>

#include "base/warnings.hpp"
#include "cluster/cluster.hpp"
#include "job/job.hpp"

namespace tutti {

/// The limits of a search.
std::span<const OptionSpec> search_option_specs();

/// The job options that a search varies unless they are given.
std::span<const std::string_view> searched_option_names();
bool is_searched_option(std::string_view name);

/// The layouts of a model on so many GPUs. Every option that is given is held fixed.
class SearchSpace {
 public:
  /// "framework" may be "all". Throws InputError for a bad option.
  SearchSpace(const Options& options, const Model& model, const Cluster& cluster, Warnings& warnings);

  /// `visit` gets each job, valid or not, and may change only its split. `new_layers` is true when more than dp, pp,
  /// vpp, the batch and the ZeRO stage differ from the job before.
  void for_each(const std::function<void(Job& job, bool new_layers)>& visit) const;

  Count gpus() const { return gpus_; }
  bool holds_split() const { return holds_split_; }
  bool wants_best_split() const { return limits_.text("stage_layers") == "best"; }

 private:
  struct Draft {
    Job job;
    Options held;
  };
  class Walk;

  void read_batches(const Options& options);

  std::vector<Draft> drafts_;  ///< One for each framework.
  Options limits_;
  Count gpus_ = 0;
  Count nvlink_domain_ = 0;
  bool holds_split_ = false;
  std::vector<Count> batch_targets_;  ///< Sequences. Empty if the global batch is held.
  Count least_batch_ = 0;
};

}  // namespace tutti
