#include <array>

#include "base/fail.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/fsdp2/settings.hpp"

// The TOML of torchtitan 0.2. It holds only literals of this file and numbers, so nothing needs escaping.

namespace tutti {
namespace {

struct TitanFlavor {
  std::string_view preset;
  std::string_view name;
  std::string_view flavor;
};

constexpr auto titan_flavors = std::to_array<TitanFlavor>({
    {"llama-3.1-8b", "llama3", "8B"},
    {"llama-3.1-70b", "llama3", "70B"},
    {"llama-3.1-405b", "llama3", "405B"},
    {"qwen3-8b", "qwen3", "8B"},
    {"qwen3-32b", "qwen3", "32B"},
    {"qwen3-30b-a3b", "qwen3", "30B-A3B"},
    {"qwen3-235b-a22b", "qwen3", "235B-A22B"},
});

/// What none of torchtitan's models has, so that no flavor could be filled in; or an empty view.
std::string_view beyond_flavors(const Model& model) {
  if (model.find<MambaBlock>() != nullptr) return "mamba blocks";
  if (model.find<LinearAttentionBlock>() != nullptr) return "linear_attention blocks";
  if (model.find<CompressedAttentionBlock>() != nullptr) return "compressed_attention blocks";
  if (model.find<LayerInputBlock>() != nullptr) return "layer_input blocks";
  if (model.residual_streams > 1) return "residual_streams";
  if (model.mtp.depth > 0) return "mtp_layers";
  std::string_view found;
  const auto note = [&](bool present, std::string_view key) { found = present && found.empty() ? key : found; };
  model.for_each<LatentAttentionBlock>([&](const auto& block) { note(block.indexer.top_k > 0, "index_top_k"); });
  model.for_each<AttentionBlock>([&](const AttentionBlock& block) {
    note(block.output_gate, "output_gate");
    note(block.keys_as_values, "keys_as_values");
    note(block.value_norm, "value_norm");
    note(block.qk_norm_across_heads, "qk_norm_across_heads");
  });
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) {
    note(block.latent_size > 0, "latent_size");
    note(block.branch_norms, "branch_norms");
  });
  return found;
}

std::string titan_model_section(const Job& job, Warnings& warnings) {
  if (const std::string_view feature = beyond_flavors(job.model); !feature.empty()) {
    refuse_export(job.model, "torchtitan's config", feature);
  }
  std::string text = "[model]\n";
  const TitanFlavor* found = nullptr;
  for (const TitanFlavor& flavor : titan_flavors) {
    const std::optional<Model> preset = find_model_preset(flavor.preset);
    if (preset && same_architecture(*preset, job.model)) found = &flavor;
  }
  if (found != nullptr) {
    text += fmt::format("name = \"{}\"\nflavor = \"{}\"\n", found->name, found->flavor);
  } else {
    // Left out, they would mean torchtitan's debugging model.
    text += "name = \"FILL IN\"\nflavor = \"FILL IN\"\n";
    warnings.add("torchtitan defines models in code, and tutti knows no flavor of this shape; fill in [model]");
  }
  if (job.uses_fp8()) {
    text += fmt::format("converters = [\"quantize.linear.{}\"]\n", job.precision == Precision::fp8 ? "float8" : "mx");
  }
  return text;
}

std::string_view titan_dtype(DType dtype) {
  if (dtype == DType::fp16) fail("torchtitan has no fp16; use --dtype bf16");
  return dtype == DType::fp32 ? "float32" : "bfloat16";
}

std::string titan_training_section(const Job& job, const fsdp2::Settings& settings) {
  return fmt::format(
      "[training]\nlocal_batch_size = {}\nglobal_batch_size = {}\nseq_len = {}\nmax_norm = {}\ndtype = \"{}\"\n"
      "mixed_precision_param = \"{}\"\nmixed_precision_reduce = \"float32\"\n{}",
      job.micro_batch, job.global_batch, job.seq_len, settings.clip_grad_norm > 0 ? settings.clip_grad_norm : 1,
      titan_dtype(job.storage_dtype), titan_dtype(job.dtype()),
      job.layout.offload == Offload::none ? "" : "enable_cpu_offload = true\n");
}

std::string titan_parallelism_section(const Job& job, const fsdp2::Settings& settings) {
  const std::string_view reshard = !settings.reshard_layers ? "never" : settings.reshard_last ? "always" : "default";
  const bool ring = settings.context_exchange == op::ContextExchange::ring;
  return fmt::format(
      "[parallelism]\ndata_parallel_replicate_degree = {}\ndata_parallel_shard_degree = {}\n"
      "fsdp_reshard_after_forward = \"{}\"\ntensor_parallel_degree = {}\nenable_async_tensor_parallel = {}\n"
      "disable_loss_parallel = {}\ncontext_parallel_degree = {}\ncontext_parallel_rotate_method = \"{}\"\n",
      settings.replicas, job.layout.dp / settings.replicas, reshard, job.layout.tp, settings.async_tp,
      !settings.loss_parallel, job.layout.cp, ring ? "alltoall" : "allgather");
}

std::string_view titan_checkpoint_section(Recompute recompute) {
  if (recompute == Recompute::none) return "[activation_checkpoint]\nmode = \"none\"\n";
  if (recompute == Recompute::full) return "[activation_checkpoint]\nmode = \"full\"\n";
  return "[activation_checkpoint]\nmode = \"selective\"\nselective_ac_option = \"op\"\n";
}

void warn_of_titan_differences(const Job& job, const fsdp2::Settings& settings, Warnings& warnings) {
  if (!settings.torchtitan) {
    warnings.add(
        "the job describes plain fully_shard; torchtitan groups parameters differently, reduces in fp32 and clips "
        "gradients. For its figures, add --set recipe=torchtitan");
  }
  const auto lacks = [&](bool asked, std::string_view what) {
    if (asked) warnings.add(fmt::format("torchtitan has no setting for {}; the file leaves it out", what));
  };
  lacks(settings.torchtitan && settings.reduce_dtype != DType::fp32, "a reduce_dtype other than fp32");
  lacks(settings.torchtitan && settings.clip_grad_norm == 0, "not clipping gradients");
  lacks(settings.backward_shards != settings.shards, "resharding to fewer ranks");
  lacks(!settings.sync_every_microbatch, "set_requires_gradient_sync");
  lacks(!settings.all_reduce_every_microbatch, "set_requires_all_reduce");
  lacks(job.layout.tp > 1 && !job.layout.sequence_parallel, "tp without --sequence-parallel");
  lacks(!job.overlap, "--no-overlap");
  lacks(!job.flash_attention, "--no-flash-attention");
  lacks(job.attention_kernel != AttentionLibrary::unnamed, "--attention-kernel");
  if (settings.async_tp && !job.fused_kernels) {
    warnings.add("torchtitan's enable_async_tensor_parallel needs the compiler, which --kernels basic turns off");
  }
}

std::string_view titan_name_of(OptimizerForm form) {
  if (form == OptimizerForm::loop) return "for-loop";
  return form == OptimizerForm::fused ? "fused" : "foreach";
}

}  // namespace

std::string to_torchtitan_config(const Job& job, Warnings& warnings) {
  const fsdp2::Settings settings = fsdp2::settings_of(job);
  warn_of_titan_differences(job, settings, warnings);
  std::string text = fmt::format(
      "# For torchtitan 0.2 on {} GPUs. Add the data, the tokenizer and the learning rate.\n\n{}\n"
      "[optimizer]\nname = \"AdamW\"\nimplementation = \"{}\"\n\n{}\n{}\n{}\n[compile]\nenable = {}\n",
      job.layout.gpus(), titan_model_section(job, warnings), titan_name_of(settings.optimizer.form),
      titan_training_section(job, settings), titan_parallelism_section(job, settings),
      titan_checkpoint_section(job.recompute), job.fused_kernels);
  if (job.precision == Precision::fp8) {
    text += fmt::format("\n[quantize.linear.float8]\nenable_fsdp_float8_all_gather = {}\nfilter_fqns = [\"output\"]\n",
                        settings.fp8_all_gather);
  }
  return text;
}

}  // namespace tutti
