#include "frameworks/megatron/script/arguments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "frameworks/megatron/constant_flags.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "frameworks/megatron/forks.hpp"
#include "frameworks/megatron/script/launch.hpp"
#include "frameworks/megatron/script/layer_flags.hpp"
#include "frameworks/megatron/script/tokenizers.hpp"

// The lists are from what Megatron-LM 2.5 and Megatron Core 0.4 to 0.19 print.

namespace tutti::megatron {
namespace {

using Arguments = std::map<std::string, std::string, std::less<>>;

/// The defaults that are not None, False or 0, of arguments that may have a bearing.
constexpr std::string_view default_arguments = R"(
  add_bias_linear=true position_embedding=true align_grad_reduce=true align_param_gather=true overlap_p2p_comm=true
  check_for_nan_in_loss_and_grad=true create_attention_mask_in_dataloader=true gradient_accumulation_fusion=true
  scatter_gather_tensors_in_pipeline=true fp8_wgrad=true tp_comm_bulk_dgrad=true tp_comm_bulk_wgrad=true
  tp_comm_overlap_ag=true tp_comm_overlap_rs=true tp_comm_split_ag=true tp_comm_split_rs=true
  attention_backend=auto softmax_type=vanilla cp_comm_type=p2p cross_entropy_fusion_impl=native rotary_percent=1.0
  checkpoint_num_layers=1 activations_checkpoint_num_layers=1 recompute_modules=core_attn zero_stage=1.0
  cuda_graph_impl=none fp8_recipe=delayed rerun_mode=validate_results make_vocab_size_divisible_by=128
  exp_avg_dtype=fp32 exp_avg_sq_dtype=fp32 main_grads_dtype=fp32 main_params_dtype=fp32
  kv_lora_rank=32 qk_pos_emb_head_dim=64 v_head_dim=128 num_distributed_optimizer_instances=1
  moe_flex_dispatcher_backend=deepep moe_deepep_num_sms=20
  moe_layer_freq=1 moe_router_load_balancing_type=aux_loss moe_combine_bwd_dtype=bf16 moe_dispatch_fwd_dtype=bf16
  linear_conv_kernel_dim=4 linear_key_head_dim=128 linear_num_key_heads=16 linear_num_value_heads=32
  linear_value_head_dim=128 dsa_indexer_topk_freq=1 dsa_kernel_backend=none mlp_chunks_for_training=1
  tensor_parallel_num_weight_shards=1 expert_tensor_parallel_num_weight_shards=1)";

/// What Megatron derives from other arguments, what serves its other programs, and what only tunes a feature whose
/// own switch is read. A star at the end stands for any text.
constexpr std::string_view passed_arguments = R"(
  _* rank world_size data_parallel_size transformer_pipeline_model_parallel_size params_dtype consumed_*
  skipped_train_samples encoder_seq_length use_checkpoint_args use_mp_args_from_checkpoint_args deprecated_*
  use_tokenizer_model_from_checkpoint_args perform_initialization apply_rope_fusion barrier_with_l1_time
  enable_gloo_process_groups use_gloo_process_groups enable_one_logger pad_vocab_size log_learning_rate_* iteration
  bert_* biencoder_* indexer_* retriever_* retro_* query_in_block_prob short_seq_prob mask_* relative_attention_*
  dino_* img_* patch_dim num_channels num_classes classes_fraction data_per_class_fraction head_lr_mult iter_per_epoch
  swin_backbone_type vision_backbone_type vision_pretraining_type grpo_* rl_* langrl_* refit_method sft_*
  max_tokens_to_oom mlp_chunks_for_prefill offset_sampling_seed_by_dp_rank logits_load_decode_threads logits_load_kd_*
  logits_load_msc_* logits_load_prefetch_factor logits_save_dtype logits_save_top_*
  mamba_* use_mamba_mem_eff_path gdp_* mhc_* mup_* muon_* lion_* qk_clip_* num_layers_at_* fp4_recipe
  inference_cuda_graph_scope cuda_graph_warmup_steps batch_invariant_backend kitchen_attention_backend
  data_parallel_sharding_strategy outer_dp_sharding_strategy megatron_fsdp_* strict_fsdp_dtensor_load torch_fsdp2_*
  pin_cpu_* activation_offload_fraction min_offloaded_tensor_size use_layer_wise_param_layout
  moe_hybridep_num_sms_preprocessing moe_paged_stash_*
  dsa_indexer_rotate_activation dsa_indexer_scoring_relu)";

/// Where an argument is not named as its flag.
constexpr std::pair<std::string_view, std::string_view> flags_of_arguments[] = {
    {"add_position_embedding", "position_embedding"},
    {"delay_grad_reduce", "align_grad_reduce"},
    {"layernorm_epsilon", "norm_epsilon"},
    {"nccl_ub", "use_nccl_ub"},
    {"fp4", "fp4_format"},
    {"fp4_param", "fp4_param_gather"},
    {"overlap_p2p_comm_warmup_flush", "overlap_p2p_communication_warmup_flush"},
    {"gtp_weight_remat_size", "tensor_parallel_num_weight_shards"},
    {"expert_gtp_weight_remat_size", "expert_tensor_parallel_num_weight_shards"},
    {"activations_checkpoint_method", "recompute_method"},
    {"activations_checkpoint_num_layers", "recompute_num_layers"}};

/// As a flag takes it. Empty for None and an empty list.
std::string flag_value(std::string_view printed) {
  constexpr std::pair<std::string_view, std::string_view> spellings[] = {
      {"None", ""},
      {"True", "true"},
      {"False", "false"},
      {"torch.float32", "fp32"},
      {"torch.float16", "fp16"},
      {"torch.bfloat16", "bf16"},
      {"torch.uint8", "fp8"},
      {"PositionEmbeddingType.absolute", "learned_absolute"},
      {"PositionEmbeddingType.rotary", "rope"},
      {"PositionEmbeddingType.alibi", "alibi"}};
  for (const auto& [python, flag] : spellings) {
    if (printed == python) return std::string(flag);
  }
  if (printed.starts_with("AttnBackend.")) return std::string(text_after(printed, "."));
  const bool is_list = printed.starts_with('[') && printed.ends_with(']');
  if (is_list && contains(printed, "<")) {  // Of enumerators, as in [<CudaGraphScope.attn: 2>].
    std::vector<std::string_view> names;
    for (const std::string_view item : split(printed, ',')) names.push_back(text_before(text_after(item, "."), ":"));
    return join(names, " ");
  }
  // A list of several numbers stays one, as in the layers' patterns.
  if (!is_list || (contains(printed, ",") && !contains(printed, "'"))) return std::string(printed);
  return replace_all(replace_all(printed.substr(1, printed.size() - 2), "'", ""), ",", "");
}

bool is_default(std::string_view name, std::string_view value, FlagKind kind) {
  for (const std::string_view entry : split_words(default_arguments)) {
    if (text_before(entry, "=") == name) return text_after(entry, "=") == value;
  }
  const bool takes_zero = kind == FlagKind::setting && name != "moe_aux_loss_coeff";
  return value == "false" || (parse_number(value) == 0 && !takes_zero);
}

/// Undoes what Megatron does to its arguments before it lists them, and states what older versions leave unsaid.
void restore_flags(Arguments& arguments) {
  const auto value_of = [&](std::string_view name) {
    const auto found = arguments.find(name);
    return found == arguments.end() ? std::string() : found->second;
  };
  if (!value_of("activations_checkpoint_method").empty()) arguments["recompute_granularity"] = "full";
  for (const auto& [name, flag] : flags_of_arguments) {
    if (auto argument = arguments.extract(std::string(name))) arguments[std::string(flag)] = argument.mapped();
  }
  if (value_of("encoder_num_layers") == value_of("num_layers")) arguments.erase("encoder_num_layers");
  if (value_of("virtual_pipeline_model_parallel_size").empty()) {
    arguments.erase("overlap_p2p_comm");
    arguments.erase("align_param_gather");
  }
  if (value_of("recompute_granularity").empty() && value_of("checkpoint_activations") != "true")
    arguments.erase("recompute_num_layers");
  if (value_of("optimizer_cpu_offload") != "true") arguments.erase("optimizer_offload_fraction");
  if (parse_count(value_of("num_experts")).value_or(0) <= 1)
    std::erase_if(arguments,
                  [](const auto& each) { return each.first.starts_with("moe_") || each.first == "num_experts"; });
  const bool is_legacy = value_of("use_mcore_models") == "false" || arguments.contains("ddp_impl");
  if (is_legacy && value_of("transformer_impl") != "transformer_engine") arguments["use_legacy_models"] = "true";
  if (is_legacy) arguments.try_emplace("gradient_accumulation_fusion", "false");
  arguments.try_emplace("rerun_mode", "disabled");
}

}  // namespace

Options read_arguments(std::span<const std::pair<std::string, std::string>> arguments, std::string_view source,
                       const Options& given, Warnings& warnings) {
  Arguments values;
  for (const auto& [name, printed] : arguments) {
    if (std::string value = flag_value(printed); !value.empty()) values[name] = std::move(value);
  }
  restore_flags(values);
  Launch launch{.gpus = parse_count(values["world_size"])};
  std::vector<std::string> unknown;
  for (const auto& [name, value] : values) {
    const std::string flag = canonical_flag({name}).name;
    const FlagKind kind = kind_of_flag(flag);
    const bool is_read = is_layer_flag(flag) || is_fork_flag(flag) || names_tokenizer(flag) || is_constant_flag(flag);
    if ((is_idle(kind) && !is_read) || is_listed<passed_arguments>(name) || is_default(name, value, kind)) continue;
    if (kind == FlagKind::unknown && !is_read) {
      unknown.push_back(value == "true" ? name : fmt::format("{}={:.30}", name, value));
    } else if (value == "true" || value == "false") {
      launch.flags.push_back({flag_of(value == "true" ? name : "no_" + name)});
    } else {
      launch.flags.push_back({flag_of(name), {{value, 0, !value.starts_with("${") && value != "???"}}});
    }
  }
  if (!unknown.empty()) {
    const std::string message = fmt::format("{}: leaving out {} that tutti does not know: {}", source,
                                            counted(std::ssize(unknown), "argument"), join(unknown, ", "));
    for (const std::string& argument : unknown) warnings.leave_out(text_before(argument, "="), message);
  }
  return read_launch(launch, source, given, warnings);
}

}  // namespace tutti::megatron
