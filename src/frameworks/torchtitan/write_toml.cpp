#include <algorithm>

#include "base/fail.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/torchtitan/names.hpp"
#include "frameworks/torchtitan/settings.hpp"

// The TOML of torchtitan 0.2. It holds only literals of the program and numbers, so nothing needs escaping.

namespace tutti::torchtitan {
namespace {

std::string model_table(const Job& job, Warnings& warnings) {
  const Flavor flavor = flavor_of(job.model, warnings);
  std::string text = fmt::format("[model]\nname = \"{}\"\nflavor = \"{}\"\n", flavor.name, flavor.flavor);
  if (!job.uses_fp8()) return text;
  const std::string_view kind = job.precision == Precision::fp8 ? "float8" : "mx";
  const std::string experts =
      stated_settings(job).quantizes_experts ? fmt::format(", \"quantize.grouped_mm.{}\"", kind) : "";
  return text + fmt::format("converters = [\"quantize.linear.{}\"{}]\n", kind, experts);
}

std::string training_table(const Job& job) {
  return fmt::format(
      "[training]\nlocal_batch_size = {}\nglobal_batch_size = {}\nseq_len = {}\nmax_norm = {}\ndtype = \"{}\"\n"
      "mixed_precision_param = \"{}\"\nmixed_precision_reduce = \"float32\"\n{}",
      job.micro_batch * (job.layout.pp > 1 ? round_microbatches(job) : 1), job.global_batch, job.seq_len,
      stated_settings(job).max_norm, dtype_name(job.storage_dtype), dtype_name(job.dtype()),
      job.layout.offload == Offload::none ? "" : "enable_cpu_offload = true\n");
}

std::string pipeline_keys(const Job& job) {
  const Layout& layout = job.layout;
  if (layout.pp == 1) return {};
  return fmt::format(
      "pipeline_parallel_degree = {}\npipeline_parallel_schedule = \"{}\"\npipeline_parallel_microbatch_size = {}\n"
      "pipeline_parallel_expert_parallel_overlap = {}\nmodule_fqns_per_model_part = {}\n",
      layout.pp, class_of(layout.named_schedule()), job.micro_batch, job.ep_overlap,
      module_lists(chunk_layers(job), "output"));
}

std::string parallelism_table(const Job& job) {
  const StatedSettings& set = stated_settings(job);
  const FsdpOptions fsdp = fsdp_options(job);
  const Layout& layout = job.layout;
  std::string text = fmt::format(
      "[parallelism]\ndata_parallel_replicate_degree = {}\ndata_parallel_shard_degree = {}\n"
      "fsdp_reshard_after_forward = \"{}\"\ntensor_parallel_degree = {}\nenable_async_tensor_parallel = {}\n"
      "disable_loss_parallel = {}\ncontext_parallel_degree = {}\ncontext_parallel_rotate_method = \"{}\"\n",
      fsdp.replicas, layout.dp / fsdp.replicas, reshard_policy(fsdp), layout.tp, set.async_tensor_parallel,
      set.disable_loss_parallel, layout.cp, set.rotate_method == op::ContextExchange::ring ? "alltoall" : "allgather");
  if (layout.ep > 1) {
    text += fmt::format(
        "expert_parallel_degree = {}\nexpert_tensor_parallel_degree = 1\nexpert_parallel_comm_backend = \"{}\"\n",
        layout.ep, job.dispatcher == DispatcherKind::deepep ? "deepep" : "standard");
  }
  return text + pipeline_keys(job);
}

std::string checkpoint_table(const Job& job) {
  const Count period = stated_settings(job).checkpointed_period;
  if (job.recompute == Recompute::none) return "[activation_checkpoint]\nmode = \"none\"\n";
  if (job.recompute == Recompute::full && period == 1) return "[activation_checkpoint]\nmode = \"full\"\n";
  return fmt::format("[activation_checkpoint]\nmode = \"selective\"\nselective_ac_option = \"{}\"\n",
                     period > 1 ? std::to_string(period) : "op");
}

std::string other_tables(const Job& job) {
  const StatedSettings& set = stated_settings(job);
  std::string text = fmt::format("[compile]\nenable = {}\n", job.fused_kernels || set.compiled);
  if (set.compiled) text += fmt::format("components = [\"{}\"]\n", set.compiled == Compiled::loss ? "loss" : "model");
  if (job.precision == Precision::fp8) {
    text +=
        fmt::format("\n[quantize.linear.float8]\nenable_fsdp_float8_all_gather = {}\nfilter_fqns = [\"output\"{}]\n",
                    set.float8_all_gather, job.model.has_experts() ? ", \"router.gate\"" : "");
  }
  if (job.precision == Precision::mxfp8 && job.model.has_experts())
    text += "\n[quantize.linear.mx]\nfilter_fqns = [\"output\", \"router.gate\"]\n";
  if (set.quantizes_experts)
    text += fmt::format("\n[quantize.grouped_mm.{}]\nfqns = [\"experts\"]\n",
                        job.precision == Precision::fp8 ? "float8" : "mx");
  if (set.force_load_balance) text += "\n[debug]\nmoe_force_load_balance = true\n";
  if (set.log_freq != usual_log_freq) text += fmt::format("\n[metrics]\nlog_freq = {}\n", set.log_freq);
  return text;
}

void check_version_0_2(const Job& job, Warnings& warnings) {
  const StatedSettings& set = stated_settings(job);
  if (const std::string_view lack = beyond_torchtitan_config(job); !lack.empty())
    fail("--to torchtitan: version 0.2 has no {}; use --to torchtitan-recipe", lack);
  refuse_listed_schedule(job);
  const auto lacks = [&](bool asked, std::string_view what) {
    if (asked) warnings.add(fmt::format("torchtitan has no setting for {}; the file leaves it out", what));
  };
  lacks(job.layout.tp > 1 && !job.layout.sequence_parallel, "tp without --sequence-parallel");
  lacks(!job.flash_attention, "--no-flash-attention");
  lacks(job.attention_kernel != AttentionLibrary::unnamed, "--attention-kernel");
  if (set.chunked_loss) {
    warnings.add(
        "torchtitan 0.2 has no chunked loss, and will need more memory than predicted; for its figures add --set "
        "loss=CrossEntropyLoss, or use --to torchtitan-recipe");
  }
  if (job.layout.cp > 1 && !set.rotate_method) {
    warnings.add(
        "torchtitan 0.2 passes the gradients of cp's keys round a ring; for its figures add --set "
        "context_parallel_rotate_method=allgather");
  }
}

}  // namespace
}  // namespace tutti::torchtitan

namespace tutti {

std::string_view beyond_torchtitan_config(const Job& job) {
  Warnings unheard;
  const std::string_view name = torchtitan::flavor_of(job.model, unheard).name;
  const Layout& layout = job.layout;
  const bool is_plainer = name == "qwen3" || name == "gpt_oss";
  const std::pair<bool, std::string_view> lacked[] = {
      {job.precision == Precision::nvfp4, "--dtype nvfp4"},
      {job.dispatcher == DispatcherKind::hybridep, "--dispatcher hybridep"},
      {job.cuda_graphs, "--cuda-graphs"},
      {is_plainer && layout.pp > 1, "pipeline for this model"},
      {is_plainer && job.dispatcher == DispatcherKind::deepep, "DeepEP for this model"},
      {layout.cp > 1 && (name == "deepseek_v3" || name == "llama4" || name == "gpt_oss"), "--cp for this model"},
      {layout.tp > 1 && name == "deepseek_v3" && job.precision == Precision::fp8,
       "--dtype fp8 with tp for this model"}};
  const auto* found = std::ranges::find(lacked, true, [](const auto& pair) { return pair.first; });
  return found != std::end(lacked) ? found->second : "";
}

std::string to_torchtitan_config(const Job& job, Warnings& warnings) {
  using namespace torchtitan;
  check_version_0_2(job, warnings);
  return fmt::format(
      "# For torchtitan 0.2 on {} GPUs. Add the data, the tokenizer and the learning rate.\n\n{}\n"
      "[optimizer]\nname = \"AdamW\"\nimplementation = \"{}\"\n\n{}\n{}\n{}\n{}",
      job.layout.gpus(), model_table(job, warnings),
      optimizer_forms[static_cast<std::size_t>(stated_settings(job).optimizer_form)], training_table(job),
      parallelism_table(job), checkpoint_table(job), other_tables(job));
}

}  // namespace tutti
