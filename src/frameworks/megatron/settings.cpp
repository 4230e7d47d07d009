#include "frameworks/megatron/settings.hpp"

#include <algorithm>
#include <array>

#include "base/numbers.hpp"

namespace tutti::megatron {
namespace {

constexpr Count largest_setting = Count{1} << 40;

constexpr OptionSpec switch_spec(std::string_view name, std::string_view help) {
  return {.name = name, .help = help, .kind = OptionSpec::Kind::toggle};
}

constexpr std::array specs{
    switch_spec("overlap_grad_reduce", "Reduce gradient buckets beside the backward pass; follows --overlap"),
    switch_spec("overlap_param_gather", "Gather parameters beside the first forward pass"),
    switch_spec("align_grad_reduce", "All stages start reducing at the same time"),
    switch_spec("align_param_gather", "Interleaved stages start gathering at the same time"),
    switch_spec("tp_comm_overlap", "Cut tensor-parallel traffic into the GEMMs it serves"),
    switch_spec("overlap_p2p_comm", "Interleaved stages post sends and receives singly, beside compute"),
    switch_spec("deallocate_pipeline_outputs", "A stage waits for each send of activations, to free them"),
    OptionSpec{"microbatch_group_size_per_vp_stage", "N", "Micro-batches that pass a chunk in a row; pp by default"},
    switch_spec("use_tp_pp_dp_mapping", "Number the ranks by stage before replica"),
    OptionSpec{"decoder_first_pipeline_num_layers", "N", "Layers on the first stage"},
    OptionSpec{"decoder_last_pipeline_num_layers", "N", "Layers on the last stage"},
    switch_spec("account_for_embedding_in_pipeline_split", "The embedding fills a layer's slot"),
    switch_spec("account_for_loss_in_pipeline_split", "The loss fills a layer's slot"),
    OptionSpec{"ddp_bucket_size", "N", "Elements at which a gradient bucket closes"},
    switch_spec("ddp_pad_buckets_for_high_nccl_busbw", "Pad buckets to a multiple of 65,536 elements"),
    switch_spec("ddp_average_in_collective", "Average in the reduction, and not in a pass before it"),
    switch_spec("gradient_accumulation_fusion", "The weight-gradient GEMM adds to the gradient buffer"),
    switch_spec("grad_reduce_in_bf16", "Keep and reduce gradients as bf16"),
    switch_spec("accumulate_allreduce_grads_in_fp32", "Keep and reduce gradients as fp32, under fp16 too"),
    OptionSpec{"fp8_recipe", "NAME", "tensorwise, delayed or blockwise"},
    switch_spec("fp8_param_gather", "Keep and gather the layers' matrices as FP8"),
    switch_spec("use_precision_aware_optimizer", "Adam reads 16-bit gradients and may keep 16-bit state"),
    OptionSpec{"main_grads_dtype", "TYPE", "Of the gradients under that optimizer"},
    OptionSpec{"main_params_dtype", "TYPE", "Of the master weights under that optimizer"},
    OptionSpec{"exp_avg_dtype", "TYPE", "Of the first moment under that optimizer"},
    OptionSpec{"exp_avg_sq_dtype", "TYPE", "Of the second moment under that optimizer"},
    OptionSpec{"make_vocab_size_divisible_by", "N", "The vocabulary is padded to a multiple of this times tp"},
    switch_spec("create_attention_mask_in_dataloader", "Broadcast a mask with each micro-batch"),
    switch_spec("cross_entropy_loss_fusion", "Fuse the loss"),
    OptionSpec{"cross_entropy_fusion_impl", "NAME", "native or te"},
    OptionSpec{"cp_comm_type", "NAME", "p2p, a2a or all_gather"},
    OptionSpec{"hidden_dropout", "P", "Dropout after attention and the MLP"},
    OptionSpec{"attention_dropout", "P", "Dropout on attention's probabilities"},
    OptionSpec{"recompute_method", "NAME", "uniform or block, under --recompute full"},
    OptionSpec{"recompute_num_layers", "N", "Layers in each recomputed group, or recomputed in each chunk"},
    OptionSpec{"moe_token_dispatcher_type", "NAME", "alltoall or allgather"},
    OptionSpec{"moe_expert_capacity_factor", "X", "Each expert takes this multiple of its even share; else dropless"},
    switch_spec("moe_pad_expert_input_to_capacity", "Pad each expert's input to its capacity"),
    OptionSpec{"moe_imbalance", "SHARE", "Dropless experts' loads deviate from the mean by this share; tutti's own"},
    OptionSpec{"moe_imbalance_seed", "N", "Seeds those loads; tutti's own"},
    switch_spec("moe_grouped_gemm", "One launch for all of a rank's experts"),
    OptionSpec{"moe_router_load_balancing_type", "NAME", "aux_loss, seq_aux_loss, sinkhorn or none"},
    OptionSpec{"moe_router_dtype", "TYPE", "fp32 or fp64: routing probabilities travel in this type"},
    OptionSpec{"moe_aux_loss_coeff", "X", "Above 0, routers sum their token counts"},
    OptionSpec{"moe_z_loss_coeff", "X", "Adds a logged loss"},
    switch_spec("calculate_per_token_loss", "Scale gradients by the step's token count"),
    OptionSpec{"loss_scale", "X", "A fixed loss scale"},
    switch_spec("check_for_nan_in_loss_and_grad", "The host reads each loss and each bucket's norm"),
    OptionSpec{"rerun_mode", "NAME", "validate_results, report_stats or disabled"},
    switch_spec("log_num_zeros_in_grad", "Count zero gradients in each step"),
};

template <std::size_t count>
std::size_t pick(const Options& set, std::string_view name, const std::string_view (&choices)[count]) {
  return set.choice(name, choices).value_or(0);
}

void read_schedule(const Job& job, Settings& out) {
  const Options& set = job.settings;
  const Layout& layout = job.layout;
  const bool interleaved = layout.vpp > 1;
  out.buffers.overlap_grad_reduce = set.toggle("overlap_grad_reduce").value_or(job.overlap);
  out.buffers.overlap_param_gather =
      set.toggle("overlap_param_gather")
          .value_or(job.overlap && out.buffers.overlap_grad_reduce && layout.zero_stage == 1);
  out.buffers.align_grad_reduce = set.toggle("align_grad_reduce").value_or(true);
  out.buffers.align_param_gather = set.toggle("align_param_gather").value_or(true) && interleaved;
  out.linears.overlap_tp = set.toggle("tp_comm_overlap")
                               .value_or(job.overlap && job.fused_kernels && layout.sequence_parallel && layout.tp > 1);
  out.p2p.overlaps = set.toggle("overlap_p2p_comm").value_or(true) && interleaved;
  out.p2p.waits_for_send = set.toggle("deallocate_pipeline_outputs").value_or(true);
  out.microbatch_group = set.count("microbatch_group_size_per_vp_stage", 1, largest_setting).value_or(layout.pp);
  if (set.toggle("use_tp_pp_dp_mapping").value_or(false)) out.rank_order = RankOrder::tp_cp_pp_dp;
}

/// The bytes of one element of optimizer state, which is fp32 unless the optimizer is precision-aware.
Count stored_bytes(const Options& set, std::string_view name, bool precision_aware) {
  const DType type = set.dtype(name).value_or(DType::fp32);
  if (type != DType::fp32 && !precision_aware) set.reject(name, "needs use_precision_aware_optimizer");
  if (type != DType::fp32 && type != DType::bf16 && type != DType::fp16 && type != DType::fp8) {
    set.reject(name, "must be fp32, bf16, fp16 or fp8");
  }
  return bytes_of(type);
}

void read_optimizer(const Job& job, Settings& out) {
  const Options& set = job.settings;
  const bool aware = set.toggle("use_precision_aware_optimizer").value_or(false);
  out.buffers.precision_aware_optimizer = aware;
  Count master_bytes = stored_bytes(set, "main_params_dtype", aware);
  // Beside bf16 weights, Transformer Engine's Adam keeps only the low halves of fp32 masters.
  if (aware && job.dtype() == DType::bf16 && !out.buffers.fp8_param_gather)
    master_bytes = std::min<Count>(master_bytes, 2);
  const Count moment_bytes = stored_bytes(set, "exp_avg_dtype", aware) + stored_bytes(set, "exp_avg_sq_dtype", aware);
  Optimizer& optimizer = out.buffers.optimizer;
  optimizer = {.weight_dtype = job.dtype(), .master_weights = job.dtype() != DType::fp32, .always_clips = false};
  if (aware) optimizer.packed_state_bytes = moment_bytes + (optimizer.master_weights ? master_bytes : 0);

  // NVIDIA's FP8 recipes keep gradients as bf16, and their matrices as FP8.
  const bool narrow =
      set.toggle("grad_reduce_in_bf16").value_or(job.uses_fp8()) || stored_bytes(set, "main_grads_dtype", aware) < 4;
  const bool wide = set.toggle("accumulate_allreduce_grads_in_fp32").value_or(false);
  const bool fp32_gradients = job.dtype() == DType::bf16 ? !narrow : wide;
  optimizer.gradient_dtype = fp32_gradients ? DType::fp32 : job.dtype();

  const bool fixed_scale = set.number("loss_scale").value_or(0) > 0;
  const bool dynamic_scale = job.dtype() == DType::fp16 && !fixed_scale;
  out.buffers.scales_loss = dynamic_scale || (fixed_scale && job.dtype() != DType::fp32);
  out.buffers.checks_for_nan = set.toggle("check_for_nan_in_loss_and_grad").value_or(true) && !dynamic_scale;
  out.buffers.per_token_loss = set.toggle("calculate_per_token_loss").value_or(false);
  out.rerun_vote = pick(set, "rerun_mode", {"validate_results", "report_stats", "disabled"}) != 2;
  out.buffers.counts_zeros = set.toggle("log_num_zeros_in_grad").value_or(false);
}

void read_buffers(const Job& job, Settings& out) {
  const Options& set = job.settings;
  const Layout& layout = job.layout;
  out.buffers.distributed_optimizer = layout.zero_stage == 1;
  out.buffers.experts_apart = job.model.has_experts() && (layout.ep > 1 || layout.etp != layout.tp);
  const Count usual_bucket = std::max<Count>(40'000'000, 1'000'000 * layout.dp * layout.cp);
  const Count bucket = set.count("ddp_bucket_size").value_or(usual_bucket);
  out.buffers.bucket_elems = out.buffers.overlap_grad_reduce ? bucket : 0;
  out.buffers.pad_buckets_for_bandwidth = set.toggle("ddp_pad_buckets_for_high_nccl_busbw").value_or(false);
  out.buffers.average_in_collective = set.toggle("ddp_average_in_collective").value_or(false);
  out.linears.fused_accumulation = set.toggle("gradient_accumulation_fusion").value_or(job.fused_kernels);
  out.linears.dummy_gradients = out.linears.fused_accumulation && job.fused_kernels;
  out.buffers.fp8_param_gather = set.toggle("fp8_param_gather").value_or(job.layout.zero_stage == 1) && job.uses_fp8();
  out.delayed_scaling =
      pick(set, "fp8_recipe", {"tensorwise", "delayed", "blockwise"}) == 1 && job.precision == Precision::fp8;
}

bool is_like_gpt(const Model& model) {
  bool gated = false;
  model.for_each<MlpBlock>([&](const MlpBlock& block) { gated = gated || block.gated; });
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) { gated = gated || block.gated; });
  return !gated && model.find<MambaBlock>() == nullptr;
}

void read_layers(const Job& job, Settings& out) {
  const Options& set = job.settings;
  out.modules.transformer_engine = job.fused_kernels;
  out.modules.flash_attention = job.flash_attention;
  out.linears.regather_inputs = out.linears.async_backward = out.linears.keeps_fp8_weights = true;
  const Count multiple = set.count("make_vocab_size_divisible_by", 1, Count{1} << 20).value_or(128);
  out.modules.vocab = round_up(job.model.vocab, multiple * job.layout.tp);
  out.attention_mask = set.toggle("create_attention_mask_in_dataloader").value_or(!job.flash_attention);

  const bool in_engine = pick(set, "cross_entropy_fusion_impl", {"native", "te"}) == 1;
  if (set.toggle("cross_entropy_loss_fusion").value_or(job.fused_kernels)) {
    out.modules.loss = in_engine ? op::Loss::Kernel::in_place : op::Loss::Kernel::sharded_fused;
  }
  using Exchange = op::ContextExchange;
  constexpr std::array exchanges{Exchange::ring, Exchange::all_to_all, Exchange::all_gather, Exchange::all_gather};
  out.modules.context_exchange = exchanges[pick(set, "cp_comm_type", {"p2p", "a2a", "all_gather", "allgather"})];
  if (!set.has("cp_comm_type")) out.modules.context_exchange = required_exchange(job.model).value_or(Exchange::ring);

  // Megatron's default of 0.1 suits GPT. Models since Llama train without dropout.
  const double usual_dropout = job.fused_kernels || !is_like_gpt(job.model) ? 0 : 0.1;
  out.dropout = std::max(set.number("hidden_dropout", 0, 1).value_or(usual_dropout),
                         set.number("attention_dropout", 0, 1).value_or(usual_dropout));
  out.modules.dropout = out.dropout > 0;
  out.recompute_by_block = pick(set, "recompute_method", {"uniform", "block"}) == 1;
  out.recompute_layers = set.count("recompute_num_layers", out.recompute_by_block ? 0 : 1, largest_setting).value_or(1);
}

void read_experts(const Job& job, Settings& out) {
  const Options& set = job.settings;
  const double capacity = set.number("moe_expert_capacity_factor", 0, 1024).value_or(0);
  if (set.toggle("moe_pad_expert_input_to_capacity") == true && !set.has("moe_expert_capacity_factor")) {
    set.reject("moe_pad_expert_input_to_capacity", "needs moe_expert_capacity_factor");
  }
  out.routing.capacity_factor = set.toggle("moe_pad_expert_input_to_capacity").value_or(true) ? capacity : 0;
  out.routing.imbalance = set.number("moe_imbalance", 0, 1).value_or(0);
  out.routing.seed = set.count("moe_imbalance_seed", 0).value_or(0);
  out.modules.grouped_gemm = out.linears.grouped_gemm = set.toggle("moe_grouped_gemm").value_or(job.fused_kernels);
  out.gathers_tokens = pick(set, "moe_token_dispatcher_type", dispatcher_names) == 1;
  out.balancing = static_cast<Balancing>(
      pick(set, "moe_router_load_balancing_type", {"aux_loss", "seq_aux_loss", "sinkhorn", "none"}));
  if (set.number("moe_aux_loss_coeff").value_or(0) > 0) {
    if (out.balancing == Balancing::aux_loss) out.modules.router_loss = op::Route::Loss::per_batch;
    if (out.balancing == Balancing::seq_aux_loss) out.modules.router_loss = op::Route::Loss::per_sequence;
  }
  if (const auto wide = set.choice("moe_router_dtype", std::array<std::string_view, 2>{"fp32", "fp64"})) {
    out.routing.probability_dtype = *wide == 0 ? DType::fp32 : DType::fp64;
  }
  out.router_z_loss = set.number("moe_z_loss_coeff").has_value();
}

}  // namespace

std::span<const OptionSpec> setting_specs() { return specs; }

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

Settings read_settings(const Job& job) {
  Settings settings;
  read_schedule(job, settings);
  read_buffers(job, settings);
  read_optimizer(job, settings);
  read_layers(job, settings);
  read_experts(job, settings);
  return settings;
}

}  // namespace tutti::megatron
