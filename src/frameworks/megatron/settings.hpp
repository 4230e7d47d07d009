#pragma once

#include "base/option_reader.hpp"
#include "frameworks/megatron/scopes.hpp"
#include "modules/megatron.hpp"
#include "parallel/data_parallel/gradient_buffers/gradient_buffers.hpp"
#include "parallel/experts/deepep.hpp"
#include "parallel/pipeline/p2p.hpp"

namespace tutti::megatron {

enum class Balancing : std::uint8_t { aux_loss, seq_aux_loss, sinkhorn, none };
enum class Fp8Recipe : std::uint8_t { tensorwise, delayed, blockwise };
enum class GraphImpl : std::uint8_t { none, local, transformer_engine, full_iteration };

inline constexpr std::string_view balancing_names[] = {"aux_loss", "seq_aux_loss", "sinkhorn", "none"};
inline constexpr std::string_view graph_impl_names[] = {"none", "local", "transformer_engine", "full_iteration"};

/// Megatron's ways to give the end stages fewer layers.
struct EndStages {
  Given<Count> first;
  Given<Count> last;
  bool embedding_slot{};
  bool loss_slot{};

  bool by_count() const { return first || last; }
  bool by_slot() const { return embedding_slot || loss_slot; }
};

/// What --set states, by Megatron's names. A setting whose default depends on the job is empty unless given.
struct StatedSettings {
  std::optional<bool> overlap_grad_reduce;
  std::optional<bool> overlap_param_gather;
  bool align_grad_reduce{};
  bool align_param_gather{};
  std::optional<bool> tp_comm_overlap;
  bool overlap_p2p_comm{};
  bool deallocate_pipeline_outputs{};
  std::optional<Count> microbatch_group_size_per_vp_stage;
  bool use_tp_pp_dp_mapping{};
  EndStages end_stages;
  bool mtp_standalone{};

  std::optional<Count> ddp_bucket_size;
  bool ddp_pad_buckets_for_high_nccl_busbw{};
  bool ddp_average_in_collective{};
  std::optional<bool> gradient_accumulation_fusion;
  std::optional<bool> grad_reduce_in_bf16;
  bool accumulate_allreduce_grads_in_fp32{};
  Fp8Recipe fp8_recipe{};
  std::optional<bool> fp8_param_gather;
  bool fp4_param_gather{};
  std::optional<Count> num_distributed_optimizer_instances;
  bool use_precision_aware_optimizer{};
  Given<DType> main_grads_dtype;
  DType main_params_dtype{};
  DType exp_avg_dtype{};
  DType exp_avg_sq_dtype{};

  Count make_vocab_size_divisible_by{};
  std::optional<bool> create_attention_mask_in_dataloader;
  std::optional<bool> cross_entropy_loss_fusion;
  op::Loss::Kernel cross_entropy_fusion_impl{};
  std::optional<op::ContextExchange> cp_comm_type;
  std::optional<double> hidden_dropout;
  std::optional<double> attention_dropout;
  bool recompute_by_block{};
  Count recompute_num_layers{};
  std::optional<RecomputedModules> recompute_modules;
  std::optional<GraphImpl> cuda_graph_impl;
  std::optional<GraphedModules> cuda_graph_modules;

  std::optional<Count> moe_flex_dispatcher_num_sms;
  std::optional<bool> moe_fp8_dispatch;
  std::optional<bool> delay_wgrad_compute;
  std::optional<double> moe_expert_capacity_factor;
  bool moe_pad_expert_input_to_capacity{};
  double moe_imbalance{};
  Count moe_imbalance_seed{};
  std::optional<bool> moe_grouped_gemm;
  Balancing moe_router_load_balancing_type{};
  std::optional<DType> moe_router_dtype;
  double moe_aux_loss_coeff{};
  std::optional<double> moe_z_loss_coeff;

  bool calculate_per_token_loss{};
  std::optional<double> loss_scale;
  bool check_for_nan_in_loss_and_grad{};
  bool reruns{};
  bool log_num_zeros_in_grad{};
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

/// The rule that a type of the optimizer's state breaks, or an empty view.
std::string_view broken_state_rule(DType type, bool precision_aware);

/// Megatron's own options, with those that the job leaves out filled in.
struct Settings {
  MegatronOptions modules;
  LinearOptions linears;
  RoutingOptions routing;
  DispatcherKind dispatcher = DispatcherKind::alltoall;
  std::optional<DeepEpOptions> deepep;  ///< Under DeepEP and HybridEP.
  bool delay_wgrad = false;
  RecomputedModules recomputed;
  GraphImpl graph_impl = GraphImpl::none;
  GraphedModules graphed;  ///< Under the two implementations that capture layers.
  GradientBufferOptions buffers;
  TensorP2pOptions p2p;
  Count optimizer_instances = 1;
  Count microbatch_group = 1;
  bool mtp_standalone = false;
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

/// The one kind of context parallelism that works with the model's attention, if only one does.
std::optional<op::ContextExchange> required_exchange(const Model& model);

/// Whether the values suit the layout is for `check` to say.
Settings settings_of(const Job& job);

}  // namespace tutti::megatron
