#include <gtest/gtest.h>

#include "inputs/job_export.hpp"
#include "support/errors.hpp"
#include "support/recordings.hpp"

namespace tutti {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Job job_of_toml(const std::string& text, std::string_view flags, Warnings& warnings) {
  return load_job(JobSource("run.toml", text).beneath(options_of_flags(flags), warnings), warnings);
}

Job job_of_titan_flags(std::string_view flags) {
  Warnings warnings;
  return load_job(options_of_flags(fmt::format("--framework torchtitan --seq-len 2048 {}", flags)), warnings);
}

/// Calls and memory of the first rank and the last.
auto behaviour(const Job& job) {
  const Workload workload = workload_of(job);
  const Count last = workload.ranks - 1;
  return std::tuple(recorded_form(workload, 0, Phase::step), recorded_form(workload, last, Phase::step),
                    peak_bytes(workload, 0, MemoryKind::activations), peak_bytes(workload, last, MemoryKind::weights),
                    job.fused_kernels, job.precision, job.ep_overlap);
}

TEST(TorchtitanToml, TakesTorchtitansDefaults) {
  Warnings warnings;
  const Job job = job_of_toml("# mine\n[model]\nflavor = '8B'\n", "--gpus 8", warnings);
  EXPECT_EQ(behaviour(job), behaviour(job_of_titan_flags(
                                "--model llama-3.1-8b --gpus 8 --micro-batch 8 --kernels basic --recompute full --set "
                                "selective_ac_option=2 --set loss=CrossEntropyLoss")));
  EXPECT_THAT(warnings.messages(), IsEmpty());
}

TEST(TorchtitanToml, RecomputesEveryNthLayer) {
  const auto saved = [](std::string_view flags) {
    const Job job = job_of_titan_flags(fmt::format("--model llama-3.1-8b --gpus 2 {}", flags));
    return static_cast<double>(peak_bytes(workload_of(job), 0, MemoryKind::activations));
  };
  const double halfway = (saved("") + saved("--recompute full")) / 2;
  EXPECT_NEAR(saved("--recompute full --set selective_ac_option=2"), halfway, 0.04 * halfway);
}

TEST(TorchtitanToml, ReadsBackWhatItWrites) {
  for (const std::string_view flags :
       {"--model llama-3.1-70b --gpus 64 --tp 4 --shard-group 4 --global-batch 64 --dtype fp8 --recompute selective-op",
        "--model llama-3.1-8b --gpus 16 --pp 2 --vpp 3 --micro-batches 8 --set local_batch_size=4 --zero-stage 3",
        "--model llama-3.1-8b --gpus 8 --pp 2 --cp 2 --schedule zbv --micro-batches 4 --stage-layers 7,9,9,7 --set "
        "context_parallel_rotate_method=alltoall --kernels basic --set compile.components=loss",
        "--model deepseek-v2-lite --gpus 32 --pp 2 --ep 8 --schedule dualpipev --micro-batches 4 --dispatcher deepep "
        "--ep-overlap --dtype mxfp8 --set quantize.grouped_mm=true --recompute full --storage-dtype bf16"}) {
    const Job job = job_of_titan_flags(fmt::format("{} --set loss=CrossEntropyLoss", flags));
    Warnings warnings;
    const std::string text = export_job(job, "torchtitan", warnings);
    EXPECT_EQ(behaviour(job_of_toml(text, "", warnings)), behaviour(job)) << text;
    EXPECT_THAT(warnings.messages(), IsEmpty()) << text;
  }
}

TEST(TorchtitanToml, DerivesThePipeline) {
  Warnings warnings;
  const Job job = job_of_toml(
      "[model]\nflavor = '8B'\n[training]\nlocal_batch_size = 16\n[parallelism]\npipeline_parallel_degree = 2\n"
      "pipeline_parallel_schedule = 'interleaved1f1b'\npipeline_parallel_layers_per_stage = 6\n"
      "pipeline_parallel_microbatch_size = 2\n",
      "--gpus 8", warnings);
  EXPECT_EQ(std::tuple(job.layout.vpp, job.micro_batch, job.microbatches(), job.layout.zero_stage),
            std::tuple(3, 2, 8, 2));
}

TEST(TorchtitanToml, NamesWhatItDoesNotModel) {
  Warnings warnings;
  const auto read = [&](std::string_view more) {
    return job_of_toml(fmt::format("[model]\nflavor = '8B'\n{}", more), "--gpus 8", warnings);
  };
  read("[optimizer]\nlr = 1e-4\nearly_step_in_backward = true\n[trainig]\nseq_len = 4096");
  EXPECT_THAT(warnings.messages(), ::testing::ElementsAre(HasSubstr("run.toml: optimizer.early_step_in_backward"),
                                                          HasSubstr("run.toml: trainig.seq_len")));
  EXPECT_REFUSED(read("converters = ['lora']"), "run.toml: model.converters lora");
  EXPECT_REFUSED(read("[training]\nseq_len = 0"), "run.toml: training.seq_len 0");
  EXPECT_REFUSED(read("[training]\nseq_len = 8 k"), "run.toml: line 4");
  EXPECT_REFUSED(read("[activation_checkpoint]\nmode = 'memory_budget'"), "mode memory_budget");
  EXPECT_REFUSED(read("[parallelism]\npipeline_parallel_degree = 2\npipeline_parallel_schedule = 'LoopedBFS'"),
                 "LoopedBFS");
  EXPECT_REFUSED(job_of_toml("[model]\nname = 'llama3'", "", warnings), "the flavor debugmodel of llama3");
  EXPECT_REFUSED(job_of_toml("[project]\nname = 'x'", "", warnings), "no config of torchtitan");
}

TEST(TorchtitanExport, SaysWhatAVersionLacks) {
  Warnings warnings;
  export_job(job_of_titan_flags("--model llama-3.1-8b --gpus 8"), "torchtitan", warnings);
  EXPECT_THAT(warnings.messages(), Contains(HasSubstr("no chunked loss")));
  EXPECT_REFUSED(export_job(job_of_titan_flags("--model llama-3.1-8b --dtype nvfp4"), "torchtitan", warnings),
                 "no --dtype nvfp4");
  EXPECT_REFUSED(export_job(job_of_titan_flags("--model llama-3.1-8b --dtype fp8"), "torchtitan-recipe", warnings),
                 "no --dtype fp8");
}

TEST(TorchtitanRecipe, HoldsTheJob) {
  Warnings warnings;
  const Job job = job_of_titan_flags(
      "--model qwen3-8b --gpus 16 --tp 2 --pp 2 --schedule interleaved --micro-batch 2 --micro-batches 4 --recompute "
      "full "
      "--lora-rank 16 --lora-targets q_proj,up_proj");
  EXPECT_THAT(
      export_job(job, "torchtitan-recipe", warnings),
      AllOf(HasSubstr("from torchtitan.models.qwen3 import build_model_config\n"), HasSubstr("(\"8B\", parallelism"),
            HasSubstr("data_parallel_shard_degree=4,"), HasSubstr("num_pp_microbatches=4,"),
            HasSubstr("num_tokens_per_microbatch_per_dp_rank=4096,"), HasSubstr("num_tokens_per_train_step=65536,"),
            HasSubstr("\"layers.35\", \"norm\", \"lm_head\"]"), HasSubstr("FullActivationRematConfig()"),
            HasSubstr("LoRATransform(rank=16, target_modules=[\"w13\", \"wqkv\"])")));
  EXPECT_THAT(warnings.messages(), IsEmpty());
}

}  // namespace
}  // namespace tutti
