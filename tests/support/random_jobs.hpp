#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <functional>
#include <map>
#include <sstream>

#include "base/fail.hpp"
#include "support/small_models.hpp"

// Small jobs drawn by rapidcheck, so that a failure shrinks. The first of each list of choices is the simplest.

namespace tutti {
namespace random_jobs {

using Words = std::vector<std::string>;

/// Each entry is one or more words that go together.
inline const Words& settings_of(std::string_view framework) {
  static const std::map<std::string_view, Words> all{
      {"megatron",
       {"set=recompute_method=block set=recompute_num_layers=1",
        "set=recompute_method=uniform set=recompute_num_layers=3",
        "set=use_precision_aware_optimizer=true set=exp_avg_dtype=fp8 set=main_params_dtype=fp16",
        "set=grad_reduce_in_bf16=true",
        "set=account_for_embedding_in_pipeline_split=true set=account_for_loss_in_pipeline_split=true",
        "set=decoder_first_pipeline_num_layers=0",
        "set=microbatch_group_size_per_vp_stage=4",
        "set=overlap_p2p_comm=false",
        "set=use_tp_pp_dp_mapping=true",
        "set=moe_token_dispatcher_type=allgather",
        "set=moe_expert_capacity_factor=0.5",
        "set=moe_imbalance=0.5",
        "set=moe_aux_loss_coeff=0.01",
        "set=cp_comm_type=a2a",
        "set=cp_comm_type=all_gather",
        "set=fp8_recipe=delayed",
        "set=ddp_bucket_size=20000",
        "mtp_layers=2",
        "cuda_graphs=1",
        "zero_stage=2"}},
      {"deepspeed",
       {"set=reduce_bucket_size=30000", "set=data_types.grad_accum_dtype=fp32", "set=contiguous_gradients=false",
        "set=stage3_max_reuse_distance=0", "set=stage3_param_persistence_threshold=0",
        "set=optimizer.params.torch_adam=true", "set=zero_hpz_partition_size=2", "set=zero_init=true",
        "set=offload_optimizer.pin_memory=false"}},
      {"fsdp1",
       {"set=no_sync=true", "set=use_orig_params=true", "set=forward_prefetch=true",
        "set=backward_prefetch=BACKWARD_POST", "set=sync_module_states=true", "set=clip_grad_norm=1",
        "set=reduce_dtype=fp32", "storage_dtype=bf16"}},
      {"fsdp2",
       {"set=recipe=torchtitan", "set=data_parallel_replicate_degree=2", "set=reshard_after_forward=2",
        "set=set_requires_gradient_sync=false", "set=enable_fsdp_float8_all_gather=true", "storage_dtype=bf16",
        "set=enable_async_tensor_parallel=true", "set=context_parallel_rotate_method=alltoall"}},
      {"torchtitan",
       {"set=loss=CrossEntropyLoss", "set=loss.num_chunks=2", "set=enable_async_tensor_parallel=true",
        "set=context_parallel_rotate_method=alltoall", "set=moe_imbalance=0.5", "storage_dtype=bf16"}},
      {"ddp",
       {"set=gradient_as_bucket_view=true", "set=no_sync=false", "set=bucket_cap_mb=0.01", "storage_dtype=bf16"}},
      {"nanotron",
       {"set=pp_engine=afab", "set=version=0.5", "set=accumulate_grad_in_fp32=false",
        "set=tp_recompute_allgather=true"}}};
  return all.at(framework);
}

struct Drawn {
  std::size_t model = 0;  ///< Among the small models.
  std::string words;      ///< They win over the model's.

  Job job() const {
    Options options = small_models[model].options();
    const Options own = options_from(words);
    for (const Options::Entry& entry : own.entries()) {
      if (entry.name != "set") options.erase(entry.name);
      options.add(entry.name, entry.value);
    }
    Warnings warnings;
    return draft_job(read_job(options, warnings), make_model(options), warnings);
  }

  friend std::ostream& operator<<(std::ostream& out, const Drawn& drawn) {
    return out << small_models[drawn.model].shape << " " << drawn.words;
  }
};

inline Drawn draw(const Framework& framework) {
  const Abilities& can = framework.abilities;
  const std::size_t any_model =
      *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, std::size(small_models)));
  // Half vary the first model's shape, with sizes that 3 divides or that nothing does.
  const bool varied = *rc::gen::element(false, true);
  Drawn drawn{varied ? 0 : any_model, "framework=" + std::string(framework.name)};
  const auto add = [&](std::string_view name, const Words& values, bool able = true) {
    if (able) drawn.words += fmt::format(" {}={}", name, *rc::gen::elementOf(values));
  };
  const auto sometimes = [&](std::string_view words, int one_in) {
    const bool added = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, one_in)) == one_in - 1;
    if (added) drawn.words += fmt::format(" {}", words);
    return added;
  };
  if (varied) {
    add("heads", {"12"});
    add("hidden", {"96", "1536"});
    add("ffn", {"192", "3072"});
    add("vocab", {"1000", "50257"});
    add("gated_mlp", {"1", "0"});
    add("tied_embeddings", {"0", "1"});
    const bool latent = sometimes("kv_heads=12 kv_lora_rank=32 q_lora_rank=48 rope_dim=4 v_head_dim=16", 6);
    add("kv_heads", {"12", "4"}, !latent);
    if (!latent) sometimes("sliding_window=16 full_attention_period=2", 4);
    if (sometimes("top_k=2", 3)) {
      add("experts", {"4", "6"});
      sometimes("shared_expert_ffn=48", 3);
    }
  }
  add("layers", varied ? Words{"1", "2", "4", "6", "7", "12"} : Words{"4", "6", "12"});
  add("seq_len", {"48", "64", "1536"});
  add("micro_batch", {"1", "2", "3"});
  add("micro_batches", {"1", "2", "4", "5", "8", "12"});
  add("dp", {"1", "2", "3", "4"});
  add("zero_stage", {std::to_string(*rc::gen::elementOf(can.zero_stages))});
  add("recompute", {std::string(name_of(*rc::gen::elementOf(can.recomputes)))});
  add("overlap", {"0", "1"}, *rc::gen::element(false, true, true));
  add("flash_attention", {"1", "1", "0"});
  add("kernels", {"fused", "fused", "basic"});
  add("dtype", can.fp8 ? Words{"bf16", "fp16", "fp32", "fp8"} : Words{"bf16", "fp16", "fp32"});
  add("tp", varied ? Words{"1", "2", "3", "4"} : Words{"1", "2"}, can.tp);
  add("pp", {"1", "2", "3", "4"}, can.pp);
  add("vpp", {"1", "1", "2", "3"}, can.vpp);
  add("cp", {"1", "1", "2", "3"}, can.cp);
  add("ep", {"1", "1", "2", "3"}, can.ep);
  add("etp", {"1"}, can.ep && *rc::gen::element(false, true));
  add("sequence_parallel", {"1", "0"}, can.sequence_parallel);
  if (can.lora && sometimes("lora_rank=4", 3)) {
    sometimes("lora_targets=v_proj,down_proj", 3);
    sometimes("lora_dropout=0.1", 3);
    if (can.transformers_finetuning) sometimes("storage_dtype=nf4", 3);
  }
  if (can.transformers_finetuning) {
    add("trainable", {"last-1", "head", "embedding,first-1", "last-1,head"}, sometimes("", 5));
    sometimes("fused_loss=1", 5);
  }
  add("offload", {std::string(name_of(*rc::gen::elementOf(can.offloads)))}, sometimes("", 3));
  add("optimizer", {std::string(name_of(*rc::gen::elementOf(can.optimizers)))}, sometimes("", 3));
  if (can.shard_group) sometimes("shard_group=2", 6);
  for (const std::string& setting : settings_of(framework.name)) sometimes(setting, 6);
  return drawn;
}

}  // namespace random_jobs

struct JobSample {
  int cases = 100;  ///< They grow in proportion if RC_PARAMS asks for more than its default of 100.
  std::uint64_t seed = 1;
  std::function<bool(const Job&)> wanted = [](const Job&) { return true; };
};

/// Checks a property, written with RC_ASSERT, on jobs that the framework accepts.
inline void for_random_jobs(const Framework& framework, const JobSample& sample,
                            const std::function<void(const Job&)>& property) {
  using random_jobs::Drawn;
  const auto is_usable = [&](const Drawn& drawn) {
    try {
      const Job job = drawn.job();
      return !check_job(job) && sample.wanted(job);
    } catch (const InputError&) {
      return false;
    }
  };
  const rc::Gen<Drawn> usable =
      rc::gen::suchThat(rc::gen::exec([&] { return random_jobs::draw(framework); }), is_usable);
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.seed = sample.seed;
  params.maxSuccess = params.maxSuccess * sample.cases / 100;
  const rc::detail::TestResult result =
      rc::detail::checkTestable([&] { property((*usable).job()); }, rc::detail::TestMetadata(), params);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << framework.name << ": " << message.str();
}

}  // namespace tutti
