#pragma once

#include <span>

#include "modules/megatron.hpp"
#include "parallel/data_parallel/gradient_buffers/gradient_buffers.hpp"
#include "parallel/experts/dispatchers.hpp"
#include "parallel/pipeline/p2p.hpp"

namespace tutti::megatron {

enum class Balancing : std::uint8_t { aux_loss, seq_aux_loss, sinkhorn, none };

/// The first two are modelled, and the others are taken for the first.
inline constexpr std::string_view dispatcher_names[] = {"alltoall", "allgather", "alltoall_seq", "flex"};

/// Megatron's own options, with those that the job leaves out filled in.
struct Settings {
  MegatronOptions modules;
  LinearOptions linears;
  RoutingOptions routing;
  bool gathers_tokens = false;  ///< The all-gather dispatcher, and not the all-to-all one.
  GradientBufferOptions buffers;
  TensorP2pOptions p2p;
  Count microbatch_group = 1;
  RankOrder rank_order = RankOrder::tp_cp_dp_pp;

  double dropout = 0;
  bool delayed_scaling = false;
  bool attention_mask = false;
  bool recompute_by_block = false;
  Count recompute_layers = 1;
  Balancing balancing = Balancing::aux_loss;
  bool router_z_loss = false;
  bool rerun_vote = true;

  bool operator==(const Settings&) const = default;
};

std::span<const OptionSpec> setting_specs();

/// The one kind of context parallelism that works with the model's attention, if only one does.
std::optional<op::ContextExchange> required_exchange(const Model& model);

/// Throws InputError for a bad value. Combinations are left to `check`.
Settings read_settings(const Job& job);

}  // namespace tutti::megatron
