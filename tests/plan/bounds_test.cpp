#include "plan/bounds.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>

#include "base/fail.hpp"
#include "predict/predict.hpp"
#include "support/small_models.hpp"

namespace tutti {
namespace {

using Words = std::vector<std::string>;

/// Each entry is one or more words that go together.
const Words& settings_of(std::string_view framework) {
  static const std::map<std::string_view, Words> all{
      {"megatron",
       {"set=recompute_method=block set=recompute_num_layers=1",
        "set=recompute_method=uniform set=recompute_num_layers=3",
        "set=use_precision_aware_optimizer=true set=exp_avg_dtype=fp8 set=main_params_dtype=fp16",
        "set=grad_reduce_in_bf16=true",
        "set=account_for_embedding_in_pipeline_split=true set=account_for_loss_in_pipeline_split=true",
        "set=decoder_first_pipeline_num_layers=0", "set=microbatch_group_size_per_vp_stage=4",
        "set=overlap_p2p_comm=false", "set=use_tp_pp_dp_mapping=true", "set=moe_token_dispatcher_type=allgather",
        "set=moe_expert_capacity_factor=0.5", "set=moe_imbalance=0.5", "set=moe_aux_loss_coeff=0.01",
        "set=cp_comm_type=a2a", "set=cp_comm_type=all_gather", "set=fp8_recipe=delayed", "set=ddp_bucket_size=20000",
        "mtp_layers=2"}},
      {"deepspeed",
       {"set=reduce_bucket_size=30000", "set=data_types.grad_accum_dtype=fp32", "set=contiguous_gradients=false",
        "set=stage3_max_reuse_distance=0", "set=stage3_param_persistence_threshold=0",
        "set=optimizer.params.torch_adam=true"}},
      {"fsdp2",
       {"set=recipe=torchtitan", "set=data_parallel_replicate_degree=2", "set=reshard_after_forward=2",
        "set=set_requires_gradient_sync=false", "set=enable_fsdp_float8_all_gather=true", "storage_dtype=bf16",
        "set=enable_async_tensor_parallel=true", "set=context_parallel_rotate_method=alltoall"}},
      {"ddp",
       {"set=gradient_as_bucket_view=true", "set=no_sync=false", "set=bucket_cap_mb=0.01", "storage_dtype=bf16"}},
      {"nanotron",
       {"set=pp_engine=afab", "set=version=0.5", "set=accumulate_grad_in_fp32=false",
        "set=tp_recompute_allgather=true"}}};
  return all.at(framework);
}

struct Drawn {
  std::size_t model = 0;
  std::string words;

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

  bool is_valid() const {
    try {
      return !check_job(job());
    } catch (const InputError&) {
      return false;
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const Drawn& drawn) {
    return out << small_models[drawn.model].shape << " " << drawn.words;
  }
};

Drawn draw_job(const Framework& framework) {
  const Abilities& can = framework.abilities;
  Drawn drawn{*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, std::size(small_models))),
              "framework=" + std::string(framework.name)};
  const auto add = [&](std::string_view name, const Words& values, bool able = true) {
    if (able) drawn.words += fmt::format(" {}={}", name, *rc::gen::elementOf(values));
  };
  add("layers", {"4", "6", "12"});
  add("seq_len", {"64", "2048"});
  add("micro_batch", {"1", "3"});
  add("micro_batches", {"1", "2", "4", "7", "12"});
  add("dp", {"1", "2", "4"});
  add("zero_stage", {std::to_string(*rc::gen::elementOf(can.zero_stages))});
  add("recompute", {std::string(name_of(*rc::gen::elementOf(can.recomputes)))});
  add("overlap", {"0", "1"});
  add("flash_attention", {"1", "0"});
  add("kernels", {"fused", "fused", "basic"});
  add("dtype", can.fp8 ? Words{"bf16", "fp32", "fp8"} : Words{"bf16", "fp32"});
  add("tp", {"1", "2"}, can.tp);
  add("pp", {"1", "2", "3"}, can.pp);
  add("vpp", {"1", "1", "2"}, can.vpp);
  add("cp", {"1", "1", "2"}, can.cp);
  add("ep", {"1", "1", "2"}, can.ep);
  add("sequence_parallel", {"1", "0"}, can.sequence_parallel);
  for (const std::string& setting : settings_of(framework.name)) {
    if (*rc::gen::element(false, false, false, false, false, true)) drawn.words += " " + setting;
  }
  return drawn;
}

TEST(Bounds, NeverExceedThePredictionAndAreNotTrivial) {
  const Cluster cluster = cluster_from("cluster=h100 gpus_per_node=4 nvlink_domain=4");
  for (const Framework* framework : all_frameworks()) {
    double nearest_time = 0;
    double nearest_memory = 0;
    const auto property = [&] {
      const Drawn drawn =
          *rc::gen::suchThat(rc::gen::exec([&] { return draw_job(*framework); }), std::mem_fn(&Drawn::is_valid));
      const Job job = drawn.job();
      const Workload workload = workload_of(job);
      const Prediction prediction = predict(workload, cluster);
      const Implementation implementation = framework->implement(job);
      const Parallelization parts = framework->parallelize(job, implementation.tree);
      const Bounds bounds = lower_bounds(
          parts, LayerCosts(job, implementation, parts.pipeline.checkpointing, costs_for(workload, cluster)));
      const Count peak_bytes = std::ranges::max(memory_peaks(workload), {}, &MemoryPeak::bytes).bytes;
      RC_ASSERT(bounds.step_time_s <= prediction.step_time_s);
      RC_ASSERT(bounds.memory_bytes <= peak_bytes);
      RC_ASSERT(bounds.mean_memory_bytes <= bounds.memory_bytes);
      RC_ASSERT(bounds.step_time_s > 0.0);
      RC_ASSERT(bounds.mean_memory_bytes > 0);
      nearest_time = std::max(nearest_time, bounds.step_time_s / prediction.step_time_s);
      nearest_memory =
          std::max(nearest_memory, static_cast<double>(bounds.memory_bytes) / static_cast<double>(peak_bytes));
    };
    rc::detail::TestParams params = rc::detail::configuration().testParams;  // RC_PARAMS may ask for more cases.
    params.seed = 6;
    params.maxSuccess *= framework->abilities.pp ? 2 : 1;
    const rc::detail::TestResult result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
    std::ostringstream message;
    rc::detail::printResultMessage(result, message);
    EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
    EXPECT_GT(nearest_time, 0.5) << framework->name;
    EXPECT_GT(nearest_memory, 0.5) << framework->name;
  }
}

// On jobs of a real size the bounds are near enough to prune by.
TEST(Bounds, AreNearThePredictionOfLargeJobs) {
  const Cluster cluster = cluster_from("cluster=h100");
  for (const Framework* framework : all_frameworks()) {
    const Job job = job_from(
        fmt::format("model=llama-3-8b seq_len=8192 micro_batches=8 dp=8 framework={} zero_stage={} pp={}",
                    framework->name, framework->abilities.zero_stages.back(), framework->abilities.pp ? 2 : 1));
    const Workload workload = workload_of(job);
    const Prediction prediction = predict(workload, cluster);
    const Implementation implementation = framework->implement(job);
    const Bounds bounds = lower_bounds(framework->parallelize(job, implementation.tree),
                                       LayerCosts(job, implementation, {}, costs_for(workload, cluster)));
    EXPECT_GT(bounds.step_time_s, 0.75 * prediction.step_time_s) << framework->name;
    EXPECT_GT(static_cast<double>(bounds.memory_bytes), 0.7 * prediction.peak_memory_gib * 0x1p30) << framework->name;
  }
}

}  // namespace
}  // namespace tutti
