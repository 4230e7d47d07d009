#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/torchtitan/names.hpp"
#include "frameworks/torchtitan/settings.hpp"

// A recipe of torchtitan 0.5: a Python function that gives the trainer's config. It holds only literals of the program
// and numbers, so nothing needs escaping.

namespace tutti::torchtitan {
namespace {

class RecipeWriter {
 public:
  RecipeWriter(const Job& job, Warnings& warnings) : job_(job), warnings_(warnings) {}

  std::string write() {
    check();
    const Flavor flavor = flavor_of(job_.model, warnings_);
    if (flavor.name == "llama4") fail("--to torchtitan-recipe: version 0.5 has no Llama 4; use --to torchtitan");
    const std::string package = fmt::format("models.{}", flavor.preset.empty() ? "llama3" : flavor.name);
    const std::string parallelism = parallelism_config();
    const std::string model =
        fmt::format("{}(\"{}\", parallelism=parallelism, seq_len={}{})", use(package, "build_model_config"),
                    flavor.flavor, job_.seq_len, layout_.cp > 1 || layout_.pp > 1 ? ", attn_backend=\"flex\"" : "");
    const std::string trainer = trainer_config();
    const std::vector<std::string> changes = transforms();
    std::string changed = compiled_regions();
    if (!changes.empty()) {
      changed += fmt::format("    model = {}(model, [\n        {},\n    ])\n",
                             use(transform, "transform_model_config_"), join(changes, ",\n        "));
    }
    std::string text = fmt::format(
        "# For torchtitan 0.5 on {} GPUs. Set the data, the tokenizer and the learning rate, and then run\n"
        "#   torchrun ... -m torchtitan.train --module THIS_MODULE --config job\n\n",
        layout_.gpus());
    for (const std::string& line : imports_) text += line;
    return text +
           fmt::format("\n\ndef job() -> Trainer.Config:\n    parallelism = {}\n    model = {}\n{}    return {}\n",
                       parallelism, model, changed, trainer);
  }

 private:
  static constexpr std::string_view transform = "config.transform";

  std::string_view use(std::string_view module, std::string_view name) {
    imports_.insert(fmt::format("from torchtitan.{} import {}\n", module, name));
    return name;
  }
  static std::string_view python(bool value) { return value ? "True" : "False"; }
  static std::string call(std::string_view name, const std::vector<std::string>& arguments) {
    return fmt::format("{}(\n        {},\n    )", name, join(arguments, ",\n        "));
  }

  void check() const {
    const std::pair<bool, std::string_view> lacked[] = {
        {job_.precision == Precision::fp8, "--dtype fp8"},
        {job_.ep_overlap, "--ep-overlap"},
        {job_.model.has_experts() && layout_.ep < layout_.tp, "experts with --ep below --tp"},
        {layout_.offload != Offload::none && layout_.tp * layout_.cp > 1, "--offload with tp or cp"},
        {set_.checkpointed_period > 1, "number for selective_ac_option"},
        {set_.rotate_method && layout_.cp > 1, "context_parallel_rotate_method"},
        {set_.disable_loss_parallel && layout_.tp > 1, "disable_loss_parallel"}};
    for (const auto& [asked, what] : lacked) {
      if (asked) fail("--to torchtitan-recipe: version 0.5 has no {}; use --to torchtitan", what);
    }
    refuse_listed_schedule(job_);
    const auto differs = [&](bool asked, std::string_view how) {
      if (asked) warnings_.add(fmt::format("torchtitan 0.5 {}", how));
    };
    differs(
        job_.recompute == Recompute::selective_op,
        "has no selective-op policy. The recipe takes its default, which saves the result of nearly every GEMM, and "
        "so needs more memory than predicted");
    differs(!job_.flash_attention, "has no setting for --no-flash-attention");
    differs(job_.attention_kernel != AttentionLibrary::unnamed, "has no setting for --attention-kernel");
    differs(set_.force_load_balance, "has no debug.moe_force_load_balance");
  }

  std::string parallelism_config() {
    const FsdpOptions fsdp = fsdp_options(job_);
    std::vector<std::string> keys{fmt::format("data_parallel_replicate_degree={}", fsdp.replicas),
                                  fmt::format("data_parallel_shard_degree={}", layout_.dp / fsdp.replicas),
                                  fmt::format("fsdp_reshard_after_forward=\"{}\"", reshard_policy(fsdp)),
                                  fmt::format("tensor_parallel_degree={}", layout_.tp),
                                  fmt::format("context_parallel_degree={}", layout_.cp),
                                  fmt::format("expert_parallel_degree={}", layout_.ep),
                                  fmt::format("pipeline_parallel_degree={}", layout_.pp)};
    if (layout_.offload != Offload::none) keys.emplace_back("fsdp_enable_cpu_offloading=True");
    if (layout_.tp > 1) keys.push_back(fmt::format("enable_sequence_parallel={}", python(layout_.sequence_parallel)));
    if (layout_.cp > 1) {
      keys.push_back(fmt::format("context_parallel_load_balancer={}.Config()",
                                 use("distributed.context_parallel", "HeadTailCPLoadBalancer")));
    }
    if (layout_.pp > 1) {
      keys.push_back(fmt::format("pipeline_parallel_schedule=\"{}\"", class_of(layout_.named_schedule())));
      keys.push_back(fmt::format("num_pp_microbatches={}", round_microbatches(job_)));
      keys.push_back("pipeline_parallel_module_fqns_per_model_part=" +
                     replace_all(module_lists(chunk_layers(job_), "lm_head"), "\n", "\n        "));
    }
    return call(use("config.parallelism", "ParallelismConfig"), keys);
  }

  std::string compiled_regions() const {
    if (job_.fused_kernels) return {};
    return fmt::format("    model.local_compile.regions = [{}]\n", set_.compiled == Compiled::loss ? "\"loss\"" : "");
  }

  std::string loss() {
    std::string plain =
        fmt::format("{}.Config(global_vocab_size={}(model))", use("components.loss", "CrossEntropyLoss"),
                    use("models.common.config_utils", "decoder_vocab_size"));
    if (!set_.chunked_loss) return plain;
    return fmt::format("{}.Config(num_chunks={}, loss_fn={})", use("components.loss", "ChunkedLossWrapper"),
                       set_.loss_chunks, plain);
  }

  std::string recomputation() {
    if (job_.recompute == Recompute::none) return "None";
    const bool full = job_.recompute == Recompute::full;
    return fmt::format("{}()", use("distributed.activation_remat",
                                   full ? "FullActivationRematConfig" : "DefaultActivationRematConfig"));
  }

  /// Shards on the host need seeds of their own.
  std::string seeds() {
    if (layout_.offload == Offload::none) return {};
    return fmt::format(",\n        debug={}(distinct_seed_mesh_axes=[\"pp\", \"dp_shard\"])",
                       use("config.configs", "DebugConfig"));
  }

  std::string trainer_config() {
    const OptimizerForm form = set_.optimizer_form;
    use("trainer", "Trainer");
    for (const std::string_view name : {"AdamW", "Optim", "OptimizersContainer"}) use("components.optim", name);
    return call(
        "Trainer.Config",
        {"model=model", "parallelism=parallelism", "loss=" + loss(),
         fmt::format("training={}(\n            num_tokens_per_microbatch_per_dp_rank={},\n            "
                     "num_tokens_per_train_step={},\n            disable_accelerator_graphs={},\n        )",
                     use("config", "TrainingConfig"), job_.micro_batch * job_.seq_len, job_.global_batch * job_.seq_len,
                     python(!job_.cuda_graphs)),
         fmt::format("precision={}(dtype=\"{}\", param_dtype=\"{}\")", use("config.configs", "PrecisionConfig"),
                     dtype_name(job_.storage_dtype), dtype_name(job_.dtype())),
         fmt::format("optim=Optim.Config(\n            max_norm={},\n            optimizer=OptimizersContainer.Config("
                     "optimizers=[AdamW.Config(pattern=\".*\", fused={}, foreach={})]),\n        )",
                     set_.max_norm, python(form == OptimizerForm::fused), python(form == OptimizerForm::foreach)),
         "activation_remat=" + recomputation(),
         fmt::format(
             "dataloader={}.Config(\n            dataset={}(dataset={}[\"c4\"]), max_num_documents={}\n        )",
             use("components.data", "GrainDataLoader"), use("components.data", "ConcatThenSplitPackingConfig"),
             use("components.data.text_datasets", "DATASETS"), documents_in_sequence * job_.micro_batch),
         "checkpointer=None" + seeds()});
  }

  /// The linears that have adapters. Version 0.5 fuses w1 and w3.
  std::string lora_targets() const {
    const ModuleTree tree = torchtitan_framework().implement(job_).tree;
    std::set<std::string_view> names;
    for (const LayerModule& layer : tree.types) {
      for_each_module(layer.root, [&](const Module& module) {
        if (std::ranges::count(module.children, "lora_A", &Module::name) == 0) return;
        names.insert(module.name == "w1" || module.name == "w3" ? "w13" : module.name);
      });
    }
    return fmt::format("[\"{}\"]", join(std::vector(names.begin(), names.end()), "\", \""));
  }

  std::vector<std::string> transforms() {
    std::vector<std::string> all;
    const auto add = [&](std::string_view name, std::string_view arguments) {
      all.push_back(fmt::format("{}({})", use(transform, name), arguments));
    };
    if (quantizes(job_)) {
      const bool nvfp4 = job_.precision == Precision::nvfp4;
      add(nvfp4 ? "NVFP4LinearTransform" : "MXFP8LinearTransform",
          "fqns=[\"attention\", \"feed_forward\", \"shared_experts\"]");
      if (set_.quantizes_experts) add(nvfp4 ? "NVFP4GroupedLinearTransform" : "MXFP8GroupedLinearTransform", "");
    }
    if (job_.dispatcher == DispatcherKind::deepep || job_.dispatcher == DispatcherKind::hybridep) {
      const std::string_view name =
          job_.dispatcher == DispatcherKind::deepep ? "DeepEPTokenDispatcher" : "HybridEPTokenDispatcher";
      add("TokenDispatcherTransform",
          fmt::format("dispatcher={}, num_max_tokens_per_rank={}", use("models.common.moe.token_dispatcher", name),
                      job_.micro_batch * job_.seq_len / (layout_.cp * layout_.tp)));
    }
    if (layout_.cp > 1) {
      std::vector<std::string> pairs;
      for (const std::string_view kernel : {"FlexInnerAttention", "SlidingWindowFlexInnerAttention"}) {
        const std::string gathering = fmt::format("AllGatherKV{}", kernel);
        pairs.push_back(fmt::format("{}: {}", use("models.common.attention", kernel),
                                    use("models.common.attention.cp_attention", gathering)));
      }
      if (job_.model.find<LatentAttentionBlock>() != nullptr) {
        pairs.push_back(fmt::format("{}: {}", use("models.common.attention.mla", "MLAAttention"),
                                    use("models.common.attention.cp_mla", "AllGatherKVMLAFlexAttention")));
      }
      add("ContextParallelTransform", fmt::format("inner_attention_map={{{}}}", join(pairs, ", ")));
    }
    if (set_.async_tensor_parallel && layout_.tp > 1)
      add("AsyncTensorParallelTransform", fmt::format("enable_sequence_parallel={}, disable_inplace_wgrad_accum=True",
                                                      python(layout_.sequence_parallel)));
    if (job_.finetuning.has_adapters())
      add("LoRATransform", fmt::format("rank={}, target_modules={}", job_.finetuning.lora.rank, lora_targets()));
    return all;
  }

  static constexpr Count documents_in_sequence = 64;

  const Job& job_;
  const Layout& layout_ = job_.layout;
  const StatedSettings& set_ = stated_settings(job_);
  Warnings& warnings_;
  std::set<std::string> imports_;
};

}  // namespace
}  // namespace tutti::torchtitan

namespace tutti {

std::string to_torchtitan_recipe(const Job& job, Warnings& warnings) {
  return torchtitan::RecipeWriter(job, warnings).write();
}

}  // namespace tutti
