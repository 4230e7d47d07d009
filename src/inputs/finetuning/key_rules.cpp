#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "inputs/finetuning/keys.hpp"

// What becomes of the keys that no reader takes. The programs share these lists, since no name has two meanings.

namespace tutti::finetuning {
namespace {

struct Feature {
  std::string_view keys;  ///< Shell patterns.
  std::string_view name;
  std::string_view harmless;  ///< Values that turn nothing on, besides false, none and 0.

  bool is_on(const Options::Entry& key) const {
    const std::string value = lower(key.value);
    return matches_any(key.name, keys) && !matches_any(value, "false no none 0") && !matches_any(value, harmless);
  }
};

constexpr Feature refused_features[] = {
    {"num_generations reward_funcs use_vllm", "GRPO and other methods that generate"},
    {"desirable_weight undesirable_weight", "KTO"},
    {"beta rpo_alpha simpo_gamma precompute_ref_log_probs", "DPO and other training on preferences"},
    {"num_ppo_epochs reward_model_path", "PPO"},
    {"reward_model process_reward_model center_rewards_coefficient", "reward modelling"},
    {"kd_trainer teacher_model* use_asft_loss", "training beside a teacher or reference model"},
    {"diffusion diffusion_*", "diffusion training"},
    {"num_labels task_name mlm_probability source_lang", "tasks other than causal language modelling"},
    {"processor_type is_multimodal image_* video_* vision_tower mm_* tune_mm_* freeze_language_model", "vision towers"},
    {"use_dora peft_use_dora", "DoRA"},
    {"lora_target_parameters quantize_moe_experts", "adapted or quantised tensors of experts"},
    {"peft_layer_replication mixture_of_depths use_onebitllms", "a model whose layers are rebuilt"},
    {"lora_rank_pattern peft_layers_to_transform", "adapters that differ from layer to layer"},
    {"use_galore", "GaLore"},
    {"use_apollo", "APOLLO"},
    {"use_badam", "BAdam"},
    {"use_adam_mini", "Adam-mini"},
    {"lisa_n_layers", "LISA"},
    {"spectrum_*", "Spectrum"},
    {"load_in_8bit use_8bit_quantization", "bases of 8 bits"},
    {"model_quantization_config", "bases in FP8", "mxfp4config"},
    {"qat", "quantisation-aware training"},
    {"layer_offloading", "offloading frozen layers"},
    {"use_kt", "KTransformers"},
    {"use_mca use_megatron_* megatron_lm_* tensor_model_parallel_size pipeline_model_parallel_size",
     "Megatron under another trainer"},
    {"use_hyper_parallel", "HyperParallel"},
    {"expert_parallel_size", "expert parallelism under Axolotl", "1"},
    {"parallelism_config_sp_size sequence_parallel_size", "Ulysses under Trainer", "1"},
    {"deepcompile", "DeepCompile"},
    {"cpu use_cpu no_cuda tpu fsdp_xla", "training without GPUs"},
};

constexpr Feature warned_features[] = {
    {"activation_offloading use_unsloth_gc", "offloading activations"},
    {"selective_checkpointing", "checkpoints that keep attention's output"},
    {"use_unsloth unsloth_*", "Unsloth"},
    {"tiled_mlp", "the tiled MLP"},
    {"chunked_cross_entropy liger_cross_entropy flash_attn_cross_entropy", "a leaner loss on whole logits"},
    {"flash_attn_rms_norm flash_attn_fuse_* fused_attn_kernel use_kernels use_v1_kernels flash_optimum",
     "these kernels"},
    {"use_scattermoe use_sonicmoe experts_implementation", "other kernels for experts"},
    {"shift_attn s2_attention", "shifted sparse attention"},
    {"use_llama_pro", "which layers LLaMA Pro trains"},
    {"use_eaft use_eaft_loss use_dft_loss label_smoothing_factor", "this loss's passes over the logits"},
    {"model_config overrides_of_model_config config_overrides", "changes to the model's config"},
    {"auto_find_batch_size", "the search for a batch that fits"},
    {"split_batches", "a batch that is split among the GPUs"},
    {"fsdp_limit_all_gathers", "gathers without a limit", "true"},
    {"fsdp_mixed_precision_policy fp32_norms", "another type for some of FSDP's tensors"},
    {"fsdp_ignored_modules lora_exclude_modules", "modules that are left out"},
    {"gpu_memory_limit max_memory", "a model that is spread over devices"},
    {"unfrozen_parameters", "freezing by name beside adapters"},
    {"trainer_cls", "a trainer of the user's own"},
    {"llmcompressor", "sparse weights"},
};

constexpr std::string_view quiet_keys =
    // Data.
    "dataset* *_dataset *_datasets dataloader_* data_path data_dir data_seed data_files *_data_path *_file *_dir "
    "*template* *tokenizer* tokenized_path *_token *_tokens tokens added_tokens_overrides *packing* *multipack* "
    "streaming *buffer_size shuffle* *_shuffling pad_* padding_free batch_flattening group_by_length train_on_* "
    "mask_history *_only_loss *preprocess* skip_prepare_dataset overwrite_* max_samples max_train_samples val_* "
    "validation_* test_split_size splits min_sample_len excess_length_strategy truncation_mode curriculum_sampling "
    "remove_unused_columns label_names length_column_name train_sampling_strategy mix_strategy interleave_probs "
    "default_system* tool_format *_thinking ignore_* pretraining_sample_concatenation dispatch_batches even_batches "
    "use_seedable_sampler non_blocking "
    // Evaluation, logs and checkpoints.
    "eval* *_eval *_eval_* do_predict predict_* prediction_* generation_* *metric* greater_is_better early_stopping_* "
    "compute_accuracy log_* logging_* report_to run_name project wandb_* *_wandb mlflow_* *_mlflow* comet_* use_comet "
    "*swanlab* trackio_* use_trackio use_tensorboard otel_* plot_loss disable_tqdm include_* debug profiler_* "
    "loss_watchdog_* print_param_status save* *resume_from_* load_best_model_at_end hub_* push_* hf_* "
    "*state_dict_type zero3_save_16bit_model "
    // The learning rate and its kin.
    "learning_rate lr_* *_lr *_lr_* warmup_* weight_decay adam_* cosine_* eta_min jagged_* relora* max_steps *seed "
    "neftune_* *aux_loss_coef lora_alpha* *rslora pissa_* peft peft_init_* lora_fan_in_fan_out lora_task_type "
    "optim_args average_tokens_across_devices "
    // Loading.
    "strict trust_remote_code *revision* model_type type_of_model cls_model_config base_model_* config_name "
    "is_*_derived_model low_cpu_mem_usage *cpu_ram_efficient_loading device_map lora_on_cpu adapter_name_or_path "
    "create_new_adapter qlora_sharded_model_loading reinit_weights train_from_scratch resize_* rope_scaling "
    "experimental_skip_move_to_device model_quantization_config_kwargs freeze_mm_modules freeze_vision_tower "
    "freeze_multi_modal_projector gptq_disable_exllama "
    "llama4_linearized_experts bnb_4bit_quant_type bnb_4bit_compute_dtype quantization_type upcast_* "
    "embeddings_skip_upcast tf32 float32 use_cache *use_reentrant* gradient_checkpointing_kwargs gc_steps "
    "torch_empty_cache_steps liger_rope liger_layer_norm liger_rms_norm_gated liger_kernel_config torch_compile_* "
    "dynamo_* flex_attn_* fp8_backend fp8_config heads_k_stride ring_attn_func *layer_cls_to_wrap fsdp_min_num_params "
    "fsdp_cpu_offload_pin_memory *_nvme_path "
    // The launcher.
    "config config_file accelerate_config *launcher compute_environment machine_rank main_* master_* rdzv_* "
    "same_network gpu_ids tpu_* downcast_bf16 enable_cpu_affinity num_cpu_threads_per_process max_restarts "
    "monitor_interval role tee quiet module no_python deepspeed_hostfile deepspeed_*_filter local_rank ddp ddp_timeout "
    "ddp_backend ray_* use_ray use_parallelism_config fsdp_config deepspeed_config parallelism_config "
    "accelerator_config bnb_config_kwargs model_init_kwargs gradient_accumulation_kwargs";

}  // namespace

void Keys::refuse_unmodelled() const {
  for (const Feature& feature : refused_features) {
    for (const Options::Entry& key : values_.entries()) {
      if (feature.is_on(key)) refuse(key.name, feature.name);
    }
  }
}

void Keys::warn_of_unread() {
  std::map<std::string_view, std::vector<std::string_view>> unknown;  // By file.
  for (const Options::Entry& key : values_.entries()) {
    if (read_.contains(key.name)) continue;
    bool is_known = matches_any(key.name, quiet_keys);
    for (const Feature& feature : refused_features) is_known = is_known || matches_any(key.name, feature.keys);
    for (const Feature& feature : warned_features) {
      is_known = is_known || matches_any(key.name, feature.keys);
      if (feature.is_on(key))
        leave_out(key.name,
                  fmt::format("tutti does not model {}; the figures are for the job without it", feature.name));
    }
    const std::string_view origin = key.origin;
    const std::size_t colon = std::min(origin.rfind(": "), origin.size() - 2);
    if (!is_known) unknown[origin.substr(0, colon)].push_back(origin.substr(colon + 2));
  }
  for (const auto& [file, names] : unknown) {
    const std::string message =
        fmt::format("{}: {}: tutti does not know {}; the figures are for the job without {}", file, join(names, ", "),
                    names.size() == 1 ? "this key" : "these keys", names.size() == 1 ? "it" : "them");
    for (const std::string_view name : names) warnings_.leave_out(name, message);
  }
}

}  // namespace tutti::finetuning
