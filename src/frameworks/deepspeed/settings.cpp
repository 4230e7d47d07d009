#include "frameworks/deepspeed/settings.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "frameworks/common/setting_rules.hpp"

namespace tutti::deepspeed {
namespace {

using enum SettingRule::Kind;

constexpr auto specs = std::to_array<OptionSpec>({
    {"reduce_bucket_size", "N", "Gradient elements that are reduced together (default 5e8), or auto"},
    {"reduce_scatter", "BOOL", "false: every bucket is one all-reduce"},
    {"contiguous_gradients", "BOOL", "Gradients are copied into one buffer (default: true)"},
    {"use_multi_rank_bucket_allreduce", "BOOL", "Stages 1 and 2. false: each part is reduced to its owner"},
    {"round_robin_gradients", "BOOL", "Stages 1 and 2: parameters are dealt to the ranks in turn"},
    {"stage3_prefetch_bucket_size", "N", "Elements that are gathered ahead at once (default 5e7), or auto"},
    {"stage3_max_live_parameters", "N", "Gathered elements at which prefetching stops (default 1e9)"},
    {"stage3_max_reuse_distance", "N", "A parameter stays if it is used again within so many (default 1e9)"},
    {"stage3_param_persistence_threshold", "N", "Parameters up to this size stay gathered (default 1e5), or auto"},
    {"stage3_model_persistence_threshold", "N", "The most elements that stay gathered in all"},
    {"stage3_allgather_sequential", "BOOL", "Each parameter is gathered in a call of its own"},
    {"sub_group_size", "N", "Stage 3: elements that a rank updates at once (default 1e9)"},
    {"zero_init", "BOOL", "Stage 3: the model is built under zero.Init"},
    {"memory_efficient_linear", "BOOL", "Stage 3 installs its own linear function (default: true)"},
    {"communication_data_type", "TYPE", "The type in which gradients are reduced"},
    {"gradient_clipping", "X", "The largest norm of the gradients (default 1); 0 for none"},
    {"data_types.grad_accum_dtype", "TYPE", "The type in which gradients are accumulated"},
    {"bf16.check_grad_overflow", "BOOL", "Stages 1 and 2 check bf16 gradients for overflow (default: true)"},
    {"optimizer.params.torch_adam", "BOOL", "PyTorch's Adam instead of the fused one"},
});

constexpr std::string_view offload = "offloading to the CPU or to NVMe";
constexpr std::string_view zero_plus_plus = "ZeRO++";
constexpr std::string_view low_precision_state = "optimizer state below fp32";

constexpr auto rules = std::to_array<SettingRule>({
    {"stage", option, "zero_stage"},
    {"overlap_comm", option, "overlap"},
    {"train_batch_size", option, "global_batch"},
    {"train_micro_batch_size_per_gpu", option, "micro_batch"},
    {"gradient_accumulation_steps", option, "micro_batches"},
    {"prefetch_bucket_size", renamed, "stage3_prefetch_bucket_size"},
    {"max_live_parameters", renamed, "stage3_max_live_parameters"},
    {"max_reuse_distance", renamed, "stage3_max_reuse_distance"},
    {"param_persistence_threshold", renamed, "stage3_param_persistence_threshold"},
    {"model_persistence_threshold", renamed, "stage3_model_persistence_threshold"},
    {"allgather_sequential", renamed, "stage3_allgather_sequential"},

    {"offload_optimizer", refused, offload},
    {"offload_optimizer.device", refused, offload},
    {"offload_param", refused, offload},
    {"offload_param.device", refused, offload},
    {"cpu_offload", refused, offload},
    {"cpu_offload_param", refused, offload},
    {"cpu_offload_params", refused, offload},
    {"zenflow.", refused, "ZenFlow"},
    {"zero_hpz_partition_size", refused, zero_plus_plus, "1"},
    {"zero_quantized_weights", refused, zero_plus_plus},
    {"zero_quantized_nontrainable_weights", refused, zero_plus_plus},
    {"zero_quantized_gradients", refused, zero_plus_plus},
    {"zeropp_loco_param.", refused, zero_plus_plus},
    {"mics_shard_size", refused, "MiCS", "-1"},
    {"legacy_stage1", refused, "the first implementation of stage 1"},
    {"use_all_reduce_for_fetch_params", refused, "fetching parameters by all-reduce"},
    {"stage3_use_all_reduce_for_fetch_params", refused, "fetching parameters by all-reduce"},
    {"optimizer.type", refused, "optimizers other than Adam", "adam adamw fusedadam"},
    {"fp16.fp16_master_weights_and_grads", refused, low_precision_state},
    {"bf16.bf16_master_weights_and_grads", refused, low_precision_state},
    {"bf16.bf16_optimizer_states", refused, low_precision_state},
    {"torch_autocast.enabled", refused, "autocast under DeepSpeed"},
    {"tensor_parallel.autotp_size", refused, "DeepSpeed's tensor parallelism", "1"},
    {"tensor_parallel.tp.tp_size", refused, "DeepSpeed's tensor parallelism", "1"},
    {"expert_parallel.enabled", refused, "DeepSpeed's expert parallelism"},
    {"sequence_parallel_size", refused, "DeepSpeed's sequence parallelism", "1"},
    {"pipeline.stages", refused, "DeepSpeed's pipeline engine", "1"},
    {"compile.deepcompile", refused, "DeepCompile"},

    {"amp.enabled", warned, "Apex AMP", "auto"},
    {"amp_enabled", warned, "Apex AMP"},
    {"module_granularity_threshold", warned, "fetching small modules as one"},
    {"stage3_module_granularity_threshold", warned, "fetching small modules as one"},
    {"leaf_module.", warned, "leaf modules other than DeepSpeed's default ones"},
    {"enable_sanity_checks", warned, "the traffic of sanity checks"},
    {"data_types.param_dtype", warned, "parameters of another type than --dtype"},
    {"bf16.immediate_grad_update", warned, "accumulating each gradient at once"},
    {"activation_checkpointing.partition_activations", warned, "partitioned checkpoints; --recompute sets plain ones"},
    {"activation_checkpointing.cpu_checkpointing", warned, "checkpoints on the CPU; --recompute sets plain ones"},
    {"sparse_gradients", warned, "sparse gradients"},
    {"sparse_attention.", warned, "sparse attention"},
    {"compression_training.", warned, "compression"},
    {"weight_quantization.", warned, "quantised weights"},
    {"progressive_layer_drop.enabled", warned, "dropping layers"},
    {"curriculum_learning.enabled", warned, "curriculum learning"},
    {"data_efficiency.enabled", warned, "curriculum learning and token dropping"},
    {"eigenvalue.enabled", warned, "the computation of eigenvalues"},
    {"hybrid_engine.enabled", warned, "the hybrid engine"},
    {"elasticity.enabled", warned, "elastic batch sizes"},
    {"autotuning.enabled", warned, "autotuning"},
    {"pipeline.", warned, "DeepSpeed's pipeline engine"},
});

/// Names without bearing, and the sections whose other keys count only when a key above turns them on.
/// With a flat all-gather, which every current PyTorch has, the two allgather keys do nothing.
constexpr auto ignored_names = std::to_array<std::string_view>({
    "allgather_bucket_size",
    "allgather_partitions",
    "disable_allgather",
    "load_from_fp32_weights",
    "elastic_checkpoint",
    "gather_16bit_weights_on_model_save",
    "stage3_gather_16bit_weights_on_model_save",
    "stage3_gather_fp16_weights_on_model_save",
    "ignore_unused_parameters",
    "override_module_apply",
    "log_trace_cache_warnings",
    "pipeline_loading_checkpoint",
    "cpu_offload_use_pin_memory",
    "mics_hierarchical_params_gather",
    "save_muon_momentum_buffer_in_memory",
    "steps_per_print",
    "dump_state",
    "wall_clock_breakdown",
    "memory_breakdown",
    "log_level",
    "prescale_gradients",
    "gradient_predivide_factor",
    "zero_allow_untested_optimizer",
    "zero_force_ds_cpu_optimizer",
    "dataloader_drop_last",
    "graph_harvesting",
    "seq_parallel_communication_data_type",
    "use_data_before_expert_parallelism",
    "managed_gradient_accumulation",
    "data_types.buffer_dtype",
    "fp16.auto_cast",
    "fp16.loss_scale",
    "fp16.initial_scale_power",
    "fp16.loss_scale_window",
    "fp16.hysteresis",
    "fp16.consecutive_hysteresis",
    "fp16.min_loss_scale",
    "optimizer.legacy_fusion",
    "optimizer.params.",
    "scheduler.",
    "checkpoint.",
    "nebula.",
    "datastates.",
    "aio.",
    "timers.",
    "tensorboard.",
    "wandb.",
    "comet.",
    "csv_monitor.",
    "comms_logger.",
    "flops_profiler.",
    "offload_optimizer.",
    "offload_param.",
    "amp.",
    "torch_autocast.",
    "tensor_parallel.",
    "expert_parallel.",
    "compile.",
    "activation_checkpointing.",
    "progressive_layer_drop.",
    "curriculum_learning.",
    "data_efficiency.",
    "eigenvalue.",
    "hybrid_engine.",
    "elasticity.",
    "autotuning.",
});

const std::vector<SettingRule>& all_rules() {
  static const std::vector<SettingRule> all = [] {
    std::vector<SettingRule> list;
    list.reserve(specs.size() + rules.size() + ignored_names.size());
    // Settings come first, since a section that is passed over may hold one.
    for (const OptionSpec& spec : specs) list.push_back({spec.name, renamed, spec.name});
    list.insert(list.end(), rules.begin(), rules.end());
    for (const std::string_view name : ignored_names) list.push_back({name});
    return list;
  }();
  return all;
}

DType gradient_dtype(const Job& job, std::string_view name) {
  if (job.settings.text(name) == "bfp16") return DType::bf16;  // An older spelling.
  const DType dtype = job.settings.dtype(name).value_or(job.dtype());
  if (dtype != DType::fp32 && dtype != DType::bf16 && dtype != DType::fp16) {
    job.settings.reject(name, "must be fp32, bf16 or fp16");
  }
  return dtype;
}

void read_sizes(const Job& job, ZeroOptions& settings) {
  const Options& given = job.settings;
  const auto size = [&](std::string_view name, Count otherwise) { return given.count(name, 0).value_or(otherwise); };
  const auto size_or_auto = [&](std::string_view name, Count otherwise, Count automatic) {
    return given.text(name) == "auto" ? automatic : size(name, otherwise);
  };
  // "auto" is what Transformers' trainer fills in, with its rounding.
  const Count hidden = job.model.hidden;
  const auto width = static_cast<double>(hidden);
  settings.reduce_bucket_size = size_or_auto("reduce_bucket_size", 500'000'000, hidden * hidden);
  settings.prefetch_bucket_size =
      size_or_auto("stage3_prefetch_bucket_size", 50'000'000, static_cast<Count>(0.9 * width * width));
  settings.param_persistence_threshold = size_or_auto("stage3_param_persistence_threshold", 100'000, 10 * hidden);
  settings.max_live_parameters = size("stage3_max_live_parameters", 1'000'000'000);
  settings.max_reuse_distance = size("stage3_max_reuse_distance", 1'000'000'000);
  settings.model_persistence_threshold = size("stage3_model_persistence_threshold", std::numeric_limits<Count>::max());
  settings.sub_group_size = size("sub_group_size", 1'000'000'000);
  constexpr Count largest_bucket = Count{1} << 50;
  if (settings.reduce_bucket_size > largest_bucket) {
    given.reject("reduce_bucket_size", "must be at most 2^50: DeepSpeed allocates a buffer of this size");
  }
}

}  // namespace

std::span<const OptionSpec> setting_specs() { return specs; }

bool knows_setting(std::string_view name) { return find_setting_rule(all_rules(), name) != nullptr; }

std::optional<bool> belongs_to_zero_section(std::string_view name) {
  const SettingRule* rule = find_setting_rule(all_rules(), name);
  if (rule == nullptr || (rule->kind != renamed && rule->kind != option)) return std::nullopt;
  if (rule->kind == option) return rule->target == "zero_stage" || rule->target == "overlap";
  const std::string_view setting = rule->target;
  return setting.find('.') == std::string_view::npos && setting != "communication_data_type" &&
         setting != "gradient_clipping";
}

void normalize(Options& options, Warnings& warnings) { apply_setting_rules(all_rules(), options, warnings); }

ZeroOptions settings_of(const Job& job) {
  const Options& given = job.settings;
  ZeroOptions settings{.stage = job.layout.zero_stage, .overlaps = job.overlap};
  read_sizes(job, settings);
  settings.reduce_scatter = given.toggle("reduce_scatter").value_or(true);
  settings.contiguous_gradients = given.toggle("contiguous_gradients").value_or(true);
  settings.communication_dtype = gradient_dtype(job, "communication_data_type");
  const bool checks_bf16 = given.toggle("bf16.check_grad_overflow").value_or(true) && job.layout.zero_stage < 3;
  settings.checks_overflow = job.dtype() == DType::fp16 || (job.dtype() == DType::bf16 && checks_bf16);
  settings.clips = given.text("gradient_clipping") == "auto" || given.number("gradient_clipping").value_or(1) > 0;
  const bool fused = !given.toggle("optimizer.params.torch_adam").value_or(false);
  settings.optimizer = {.form = fused ? OptimizerForm::fused : OptimizerForm::foreach,
                        .weight_dtype = job.dtype(),
                        .gradient_dtype = gradient_dtype(job, "data_types.grad_accum_dtype"),
                        .master_weights = job.layout.zero_stage > 0 || job.dtype() != DType::fp32};
  settings.multi_rank_all_reduce = given.toggle("use_multi_rank_bucket_allreduce").value_or(true);
  settings.round_robin_gradients = given.toggle("round_robin_gradients").value_or(false);
  settings.sequential_gathers = given.toggle("stage3_allgather_sequential").value_or(false);
  if (settings.sequential_gathers) settings.prefetch_bucket_size = 1;  // The engine overrides it.
  settings.zero_init = given.toggle("zero_init").value_or(false);
  settings.memory_efficient_linear = given.toggle("memory_efficient_linear").value_or(true);
  return settings;
}

std::optional<Rejection> check(const Job& job) {
  const ZeroOptions settings = settings_of(job);
  if (auto rejection = check_storage_dtype(job)) return rejection;
  if (job.layout.zero_stage == 0 && settings.optimizer.gradient_dtype != job.dtype()) {
    return Rejection{"grad_accum_dtype without ZeRO",
                     fmt::format("data_types.grad_accum_dtype {} differs from --dtype {}, which DeepSpeed allows only "
                                 "with --zero-stage 1 or above",
                                 name_of(settings.optimizer.gradient_dtype), name_of(job.dtype()))};
  }
  return std::nullopt;
}

}  // namespace tutti::deepspeed
