#include "frameworks/megatron/settings.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::megatron {
namespace {

void choose_schedule(const Job& job, const StatedSettings& set, Settings& out) {
  const Layout& layout = job.layout;
  const bool interleaved = layout.named_schedule() == ScheduleKind::interleaved;
  out.buffers.overlap_grad_reduce = set.overlap_grad_reduce.value_or(job.overlap);
  out.buffers.overlap_param_gather =
      set.overlap_param_gather.value_or(job.overlap && out.buffers.overlap_grad_reduce && layout.zero_stage > 0);
  out.buffers.align_grad_reduce = set.align_grad_reduce;
  out.buffers.align_param_gather = set.align_param_gather && interleaved;
  out.linears.overlap_tp =
      set.tp_comm_overlap.value_or(job.overlap && job.fused_kernels && layout.sequence_parallel && layout.tp > 1);
  out.p2p.overlaps = set.overlap_p2p_comm && interleaved;
  // An overlapped pair sends from the stream of the expert traffic.
  out.p2p.waits_for_send = set.deallocate_pipeline_outputs && !job.ep_overlap;
  out.mtp_standalone = set.mtp_standalone;
  out.microbatch_group = set.microbatch_group_size_per_vp_stage.value_or(layout.pp);
  if (set.use_tp_pp_dp_mapping) out.rank_order = RankOrder::tp_cp_pp_dp;
}

bool has_narrow_gradients(const Job& job, const StatedSettings& set) {
  // NVIDIA's FP8 recipes keep gradients as bf16, and their matrices as FP8.
  if (set.grad_reduce_in_bf16.value_or(job.uses_fp8() || job.precision == Precision::nvfp4)) return true;
  const DType type = set.main_grads_dtype.value_or(DType::fp32);
  const std::string_view rule = broken_state_rule(type, set.use_precision_aware_optimizer);
  if (!rule.empty()) set.main_grads_dtype.reject(rule);
  return type != DType::fp32;
}

void choose_optimizer(const Job& job, const StatedSettings& set, Settings& out) {
  const bool on_host = job.layout.offload != Offload::none;
  const bool aware = set.use_precision_aware_optimizer && !on_host;
  out.buffers.precision_aware_optimizer = aware || on_host;  // Which its offload requires.
  Count master_bytes = bytes_of(set.main_params_dtype);
  // Beside bf16 weights, Transformer Engine's Adam keeps only the low halves of fp32 masters.
  if (aware && job.dtype() == DType::bf16 && !out.buffers.fp8_param_gather)
    master_bytes = std::min<Count>(master_bytes, 2);
  const Count moment_bytes = bytes_of(set.exp_avg_dtype) + bytes_of(set.exp_avg_sq_dtype);
  Optimizer& optimizer = out.buffers.optimizer;
  optimizer = {.rule = job.optimizer == OptimizerKind::sgd ? sgd_with_momentum : rule_of(job.optimizer),
               .weight_dtype = job.dtype(),
               .master_weights = job.dtype() != DType::fp32,
               .always_clips = false,
               .on_host = on_host};
  if (aware) optimizer.packed_state_bytes = moment_bytes + (optimizer.master_weights ? master_bytes : 0);

  const bool narrow = has_narrow_gradients(job, set);
  const bool fp32_gradients = job.dtype() == DType::bf16 ? !narrow : set.accumulate_allreduce_grads_in_fp32;
  optimizer.gradient_dtype = fp32_gradients ? DType::fp32 : job.dtype();

  const bool fixed_scale = set.loss_scale > 0;
  const bool dynamic_scale = job.dtype() == DType::fp16 && !fixed_scale;
  out.buffers.scales_loss = dynamic_scale || (fixed_scale && job.dtype() != DType::fp32);
  out.buffers.checks_for_nan = set.check_for_nan_in_loss_and_grad && !dynamic_scale;
  out.buffers.per_token_loss = set.calculate_per_token_loss;
  out.rerun_vote = set.reruns;
  out.buffers.counts_zeros = set.log_num_zeros_in_grad;
}

void choose_buffers(const Job& job, const StatedSettings& set, Settings& out) {
  const Layout& layout = job.layout;
  out.buffers.distributed_optimizer = layout.zero_stage > 0;
  out.buffers.shards_gradients = layout.zero_stage == 2;
  out.optimizer_instances = set.num_distributed_optimizer_instances.value_or(layout.shard_replicas());
  out.buffers.experts_apart = job.model.has_experts() && (layout.ep > 1 || layout.etp != layout.tp);
  const Count usual_bucket = std::max<Count>(40'000'000, 1'000'000 * layout.dp * layout.cp);
  out.buffers.bucket_elems = out.buffers.overlap_grad_reduce ? set.ddp_bucket_size.value_or(usual_bucket) : 0;
  out.buffers.pad_buckets_for_bandwidth = set.ddp_pad_buckets_for_high_nccl_busbw;
  out.buffers.average_in_collective = set.ddp_average_in_collective;
  out.linears.fused_accumulation = set.gradient_accumulation_fusion.value_or(job.fused_kernels);
  // The stand-ins serve the hooks of Megatron's own buffers, which sharded gradients replace.
  out.linears.dummy_gradients = out.linears.fused_accumulation && job.fused_kernels && !out.buffers.shards_gradients;
  out.buffers.fp8_param_gather = set.fp8_param_gather.value_or(layout.zero_stage > 0) && job.uses_fp8();
  if (job.precision == Precision::nvfp4) {
    out.buffers.fp8_param_gather = set.fp4_param_gather;
    out.buffers.nvfp4 = true;
  }
  out.delayed_scaling = set.fp8_recipe == Fp8Recipe::delayed && job.precision == Precision::fp8;
}

bool is_like_gpt(const Model& model) {
  bool gated = false;
  model.for_each<MlpBlock>([&](const MlpBlock& block) { gated = gated || block.gated; });
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) { gated = gated || block.gated; });
  return !gated && model.find<MambaBlock>() == nullptr;
}

void choose_layers(const Job& job, const StatedSettings& set, Settings& out) {
  out.modules.transformer_engine = job.fused_kernels;
  out.modules.flash_attention = job.flash_attention;
  out.linears.regather_inputs = out.linears.async_backward = out.linears.keeps_fp8_weights = true;
  out.modules.vocab = round_up(job.model.vocab, set.make_vocab_size_divisible_by * job.layout.tp);
  out.attention_mask = set.create_attention_mask_in_dataloader.value_or(!job.flash_attention);
  if (set.cross_entropy_loss_fusion.value_or(job.fused_kernels)) out.modules.loss = set.cross_entropy_fusion_impl;
  out.modules.context_exchange =
      set.cp_comm_type.value_or(required_exchange(job.model).value_or(op::ContextExchange::ring));

  // Megatron's default of 0.1 suits GPT. Models since Llama train without dropout.
  const double usual_dropout = job.fused_kernels || !is_like_gpt(job.model) ? 0 : 0.1;
  out.dropout = std::max(set.hidden_dropout.value_or(usual_dropout), set.attention_dropout.value_or(usual_dropout));
  out.modules.dropout = out.dropout > 0;
  out.recompute_by_block = set.recompute_by_block;
  out.recompute_layers = set.recompute_num_layers;
  if (job.recompute == Recompute::moe) out.recomputed = experts_and_norms;
  if (job.recompute == Recompute::selective)
    out.recomputed = set.recompute_modules.value_or(RecomputedModules{.core_attn = true});
}

// By default they capture all that Megatron lets them.
void choose_graphs(const Job& job, const StatedSettings& set, Settings& out) {
  if (!job.cuda_graphs) return;
  out.graph_impl = set.cuda_graph_impl.value_or(GraphImpl::none);
  if (out.graph_impl == GraphImpl::none) {
    out.graph_impl = job.recompute == Recompute::full ? GraphImpl::full_iteration
                     : job.fused_kernels              ? GraphImpl::transformer_engine
                                                      : GraphImpl::local;
  }
  if (out.graph_impl == GraphImpl::full_iteration) {
    out.buffers.checks_for_nan = false;
    return;
  }
  const bool experts = job.model.has_experts();
  const bool whole = experts && out.routing.capacity_factor > 0 && !job.ep_overlap;
  const bool router = experts && !whole && !out.recomputed.moe;
  out.graphed =
      set.cuda_graph_modules.value_or(GraphedModules{.attn = true,
                                                     .mamba = job.model.find<MambaBlock>() != nullptr,
                                                     .mlp = job.model.find<MlpBlock>() != nullptr && !job.ep_overlap,
                                                     .moe = whole,
                                                     .moe_router = router});
}

void choose_experts(const Job& job, const StatedSettings& set, Settings& out) {
  out.routing.capacity_factor = set.moe_pad_expert_input_to_capacity ? set.moe_expert_capacity_factor.value_or(0) : 0;
  out.routing.imbalance = set.moe_imbalance;
  out.routing.seed = set.moe_imbalance_seed;
  out.routing.probability_dtype = set.moe_router_dtype;
  out.modules.grouped_gemm = out.linears.grouped_gemm = set.moe_grouped_gemm.value_or(job.fused_kernels);
  out.linears.weights_by_expert = true;
  if (job.dispatcher != DispatcherKind::unnamed) out.dispatcher = job.dispatcher;
  out.deepep = deepep_options(job);
  if (out.deepep) {
    out.deepep->fp8 = out.deepep->fp8 && set.moe_fp8_dispatch.value_or(true);
    out.deepep->multiprocessors = set.moe_flex_dispatcher_num_sms.value_or(0);
  }
  out.delay_wgrad = set.delay_wgrad_compute.value_or(job.ep_overlap && job.fused_kernels);
  out.balancing = set.moe_router_load_balancing_type;
  if (set.moe_aux_loss_coeff > 0) {
    if (out.balancing == Balancing::aux_loss) out.modules.router_loss = op::Route::Loss::per_batch;
    if (out.balancing == Balancing::seq_aux_loss) out.modules.router_loss = op::Route::Loss::per_sequence;
  }
  out.router_z_loss = set.moe_z_loss_coeff.has_value();
}

}  // namespace

std::optional<op::ContextExchange> required_exchange(const Model& model) {
  std::optional<op::ContextExchange> exchange;
  model.for_each<AttentionBlock>([&](const AttentionBlock& block) {
    if (block.sinks) exchange = op::ContextExchange::all_to_all;
  });
  model.for_each<LatentAttentionBlock>([&](const LatentAttentionBlock& block) {
    if (block.indexer.top_k > 0) exchange = op::ContextExchange::all_gather;
  });
  return exchange;
}

Settings settings_of(const Job& job) {
  const StatedSettings& set = stated_settings(job);
  Settings settings;
  choose_schedule(job, set, settings);
  choose_buffers(job, set, settings);
  choose_optimizer(job, set, settings);
  choose_layers(job, set, settings);
  choose_experts(job, set, settings);
  choose_graphs(job, set, settings);
  return settings;
}

}  // namespace tutti::megatron
