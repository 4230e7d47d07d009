#pragma once

#include <span>

#include "frameworks/common/transformer.hpp"
#include "job/rank_grid.hpp"

namespace tutti::megatron {

enum class Balancing : std::uint8_t { aux_loss, seq_aux_loss, sinkhorn, none };

/// The first two are modelled, and the others are taken for the first.
inline constexpr std::string_view dispatcher_names[] = {"alltoall", "allgather", "alltoall_seq", "flex"};

/// Megatron's own options, with those that the job leaves out filled in.
struct Settings {
  LayerRules layers;

  bool overlap_grad_reduce = false;
  bool overlap_param_gather = false;
  bool align_grad_reduce = true;
  bool align_param_gather = false;  ///< Only interleaved stages align their gathers.
  bool overlap_p2p = false;         ///< Sends and receives are posted singly, and not in batches.
  bool deallocate_pipeline_outputs = true;
  Count microbatch_group = 1;
  RankOrder rank_order = RankOrder::tp_cp_dp_pp;

  Count bucket_elems = 0;  ///< 0 for no limit.
  bool pad_buckets_for_bandwidth = false;
  bool average_in_collective = false;
  bool fp8_param_gather = false;
  bool delayed_scaling = false;
  DType gradient_dtype = DType::fp32;
  bool precision_aware_optimizer = false;
  Count master_bytes = 4;  ///< For each parameter, as is the next.
  Count moment_bytes = 8;

  bool attention_mask = false;
  bool recompute_by_block = false;
  Count recompute_layers = 1;

  Balancing balancing = Balancing::aux_loss;
  bool router_z_loss = false;

  bool per_token_loss = false;
  bool scales_loss = false;
  bool checks_for_nan = true;
  bool rerun_vote = true;
  bool counts_zeros = false;

  bool operator==(const Settings&) const = default;
};

std::span<const OptionSpec> setting_specs();

/// Throws InputError for a bad value. Combinations are left to `check`.
Settings read_settings(const Job& job);

/// Experts have gradient buffers of their own, reduced among the ranks that hold the same ones.
inline bool experts_apart(const Job& job) {
  return job.model.experts > 0 && (job.layout.ep > 1 || job.layout.etp != job.layout.tp);
}

}  // namespace tutti::megatron
