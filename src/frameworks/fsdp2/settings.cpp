#include "frameworks/fsdp2/settings.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "frameworks/common/setting_rules.hpp"

namespace tutti::fsdp2 {
namespace {

using enum SettingRule::Kind;

constexpr auto specs = std::to_array<OptionSpec>({
    {"recipe", "NAME", "pytorch, or torchtitan, which is the default with tp or cp"},
    {"mesh_shape", "R,S", "HSDP: replicas, and shards within each"},
    {"data_parallel_replicate_degree", "N", "HSDP: replicas, with the shards taking the GPUs that remain"},
    {"reshard_after_forward", "VALUE", "true, false, or the number of ranks to reshard to"},
    {"reduce_dtype", "TYPE", "The type in which gradients are reduced"},
    {"set_requires_gradient_sync", "BOOL", "false: only the last micro-batch reduces gradients"},
    {"set_requires_all_reduce", "BOOL", "false: only the last micro-batch reduces across replicas"},
    {"clip_grad_norm", "X", "Above 0: the gradients' norm is computed and clipped"},
    {"fused", "BOOL", "AdamW's fused implementation"},
    {"foreach", "BOOL", "false: AdamW goes tensor by tensor, as it does by default on a CPU"},
    {"enable_fsdp_float8_all_gather", "BOOL", "With --dtype fp8, the layers' matrices are gathered as fp8"},
    {"enable_async_tensor_parallel", "BOOL", "Tensor-parallel traffic is cut into the GEMMs it serves"},
    {"disable_loss_parallel", "BOOL", "The logits are gathered before the loss"},
    {"context_parallel_rotate_method", "NAME", "allgather or alltoall"},
});

constexpr auto rules = std::to_array<SettingRule>({
    {"fsdp_reshard_after_forward", renamed, "reshard_after_forward"},
    {"mixed_precision_reduce", renamed, "reduce_dtype"},
    {"max_norm", renamed, "clip_grad_norm"},
    {"param_dtype", option, "dtype"},
    {"mixed_precision_param", option, "dtype"},
    {"offload_policy", refused, "offloading to the CPU"},
    {"enable_cpu_offload", refused, "offloading to the CPU"},
    {"ignored_params", refused, "parameters that are left unsharded"},
    {"shard_placement_fn", warned, "sharding along other dimensions"},
    {"optimizer", refused, "optimizers other than Adam", "adam adamw"},
    {"output_dtype"},
    {"cast_forward_inputs"},
    {"lr"},
    {"weight_decay"},
});

/// To how many ranks reshard_after_forward reshards: 1 for false, and 0 for true. Nothing if it is left to FSDP.
std::optional<Count> reshard_ranks(const Options& settings) {
  constexpr std::string_view name = "reshard_after_forward";
  const std::string word = lower(trim(settings.text(name).value_or("default")));
  if (word == "default" || word == "none") return std::nullopt;
  if (word == "true" || word == "always") return 0;
  if (word == "false" || word == "never") return 1;
  const auto ranks = parse_count(word);
  if (!ranks || *ranks < 1) settings.reject(name, "must be true, false or a number of ranks");
  return ranks;
}

void read_mesh(const Job& job, Settings& settings) {
  const std::vector<Count> mesh = job.settings.counts("mesh_shape", 1, max_gpus);
  if (mesh.size() > 2) job.settings.reject("mesh_shape", "must be the shards, or the replicas and the shards");
  const auto replicas = job.settings.count("data_parallel_replicate_degree", 1, max_gpus);
  settings.replicas = mesh.size() == 2 ? mesh.front() : replicas.value_or(1);
  if (replicas && *replicas != settings.replicas) {
    job.settings.reject("data_parallel_replicate_degree", "must be the first number of mesh_shape");
  }
  settings.shards = mesh.empty() ? job.layout.dp * job.layout.cp / settings.replicas : mesh.back();
}

void read_resharding(const Job& job, Settings& settings) {
  const auto ranks = reshard_ranks(job.settings);
  settings.reshard_layers = ranks ? *ranks != 1 : job.layout.zero_stage == 3;
  settings.reshard_last = ranks && *ranks != 1;
  settings.backward_shards = ranks.value_or(0) > 1 ? *ranks : settings.shards;
}

}  // namespace

std::span<const OptionSpec> setting_specs() { return specs; }

void normalize(Options& options, Warnings& warnings) {
  apply_setting_rules(rules, options, warnings);
  if (options.has("zero_stage")) return;
  for (const std::string& setting : options.all("set")) {
    const std::string text = lower(setting);
    for (const std::string_view never : {"false", "never", "1"}) {
      if (text == fmt::format("reshard_after_forward={}", never)) options.set("zero_stage", "2");
    }
  }
}

Settings settings_of(const Job& job) {
  static constexpr std::array<std::string_view, 2> recipes{"pytorch", "torchtitan"};
  static constexpr std::array<std::string_view, 2> rotations{"allgather", "alltoall"};
  const Options& given = job.settings;
  Settings settings;
  settings.torchtitan = given.choice("recipe", recipes).value_or(job.layout.tp * job.layout.cp > 1 ? 1 : 0) == 1;
  settings.shards_ends_apart = settings.shards_expert_rows = settings.torchtitan;
  read_mesh(job, settings);
  read_resharding(job, settings);
  settings.reduce_dtype = given.dtype("reduce_dtype").value_or(settings.torchtitan ? DType::fp32 : job.dtype());
  if (settings.reduce_dtype != DType::fp32 && settings.reduce_dtype != DType::bf16 &&
      settings.reduce_dtype != DType::fp16) {
    given.reject("reduce_dtype", "must be fp32, bf16 or fp16");
  }
  settings.sync_every_microbatch = given.toggle("set_requires_gradient_sync").value_or(true);
  settings.all_reduce_every_microbatch = given.toggle("set_requires_all_reduce").value_or(true);
  settings.clip_grad_norm = given.number("clip_grad_norm").value_or(settings.torchtitan ? 1 : 0);
  settings.optimizer = torch_adam(job.storage_dtype, optimizer_form_of(given, settings.torchtitan || job.fused_kernels),
                                  settings.clip_grad_norm > 0);
  // An operation on DTensors is dispatched, then looked up for its sharding, and dispatched again on the local shards.
  settings.optimizer.dispatches = 3;
  settings.fp8_all_gather = given.toggle("enable_fsdp_float8_all_gather").value_or(false);
  settings.async_tp = given.toggle("enable_async_tensor_parallel").value_or(false);
  settings.loss_parallel = !given.toggle("disable_loss_parallel").value_or(false);
  // torchtitan's all-to-all only passes keys and values to the next rank: it is a ring.
  if (given.choice("context_parallel_rotate_method", rotations) == 1U) {
    settings.context_exchange = op::ContextExchange::ring;
  }
  return settings;
}

std::optional<Rejection> check(const Job& job) {
  const Settings settings = settings_of(job);
  const Layout& layout = job.layout;
  if (layout.dp % settings.replicas != 0) {
    return Rejection{"the replicas do not divide dp",
                     fmt::format("{} replicas do not divide dp {}; try {}", settings.replicas, layout.dp,
                                 nearest_divisors(layout.dp, settings.replicas))};
  }
  if (settings.replicas * settings.shards != layout.dp * layout.cp) {
    return Rejection{"the mesh does not cover dp and cp",
                     fmt::format("mesh_shape holds {} x {} ranks, but dp x cp is {}", settings.replicas,
                                 settings.shards, layout.dp * layout.cp)};
  }
  if (settings.shards % settings.backward_shards != 0) {
    return Rejection{
        "reshard_after_forward does not divide the shards",
        fmt::format("reshard_after_forward {} does not divide the {} shards; try {}", settings.backward_shards,
                    settings.shards, nearest_divisors(settings.shards, settings.backward_shards))};
  }
  if (settings.reshard_layers != (layout.zero_stage == 3)) {
    return Rejection{"reshard_after_forward contradicts the ZeRO stage",
                     fmt::format("reshard_after_forward contradicts --zero-stage {}: under fsdp2, stage 3 reshards "
                                 "after forward and stage 2 does not",
                                 layout.zero_stage)};
  }
  if (settings.fp8_all_gather && job.precision != Precision::fp8) {
    return Rejection{"fp8 gathers without fp8", "enable_fsdp_float8_all_gather needs --dtype fp8"};
  }
  if (job.model.has_experts() && layout.etp != layout.tp) {
    return Rejection{"etp differs from tp", fmt::format("under fsdp2, etp {} must equal tp {}", layout.etp, layout.tp)};
  }
  return std::nullopt;
}

}  // namespace tutti::fsdp2
