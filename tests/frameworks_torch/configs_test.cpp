#include "frameworks/configs.hpp"
#include "frameworks/deepspeed/settings.hpp"
#include "io/json.hpp"
#include "jobs.hpp"

namespace tutti {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Job job_of_config(std::string_view json, std::string_view flags, Warnings& warnings) {
  const Options given = options_of_flags(fmt::format("{}--gpus 4 {}", small_llama, flags));
  Options options = read_deepspeed_config(parse_json(json, "ds.json"), "ds.json", given, warnings);
  for (const Options::Entry& entry : given.entries()) options.add(entry.name, entry.value);
  return make_job(options, make_model(given), warnings);
}

Job job_of_config(std::string_view json, std::string_view flags = {}) {
  Warnings warnings;
  return job_of_config(json, flags, warnings);
}

std::vector<std::string> spelled_job(const Job& job) {
  const Options options = options_of(job);
  std::vector<std::string> words;
  for (const Options::Entry& entry : options.entries()) words.push_back(entry.name + " " + entry.value);
  std::ranges::sort(words);
  return words;
}

TEST(DeepSpeedConfig, AutoIsWhatTheTrainerFillsIn) {
  Warnings warnings;
  const Job job = job_of_config(R"({
      "train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto",
      "gradient_clipping": "auto", "fp16": {"enabled": "auto", "loss_scale": 0}, "bf16": {"enabled": "auto"},
      "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.9, 0.95]}},
      "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": "auto"}}, "steps_per_print": 2000,
      "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto", "stage3_prefetch_bucket_size": "auto",
        "stage3_param_persistence_threshold": "auto", "stage3_max_live_parameters": 6e8, "max_reuse_distance": "5e8",
        "offload_optimizer": {"device": "none", "pin_memory": true}, "zero_hpz_partition_size": 1}})",
                                "--dtype fp16 --micro-batch 2 --global-batch 16", warnings);
  EXPECT_THAT(warnings.messages(), IsEmpty());
  EXPECT_EQ(job.precision, Precision::fp16);
  EXPECT_EQ(job.microbatches(), 2);
  const ZeroOptions settings = deepspeed::settings_of(job);
  EXPECT_EQ(settings.reduce_bucket_size, 4096);
  EXPECT_EQ(settings.prefetch_bucket_size, 3686);
  EXPECT_EQ(settings.param_persistence_threshold, 640);
  EXPECT_EQ(settings.max_live_parameters, 600'000'000);
  EXPECT_EQ(settings.max_reuse_distance, 500'000'000);
}

TEST(DeepSpeedConfig, WhatIsLeftOutTakesDeepSpeedsDefault) {
  const Job plain = job_of_config(R"({"train_micro_batch_size_per_gpu": 2})");
  EXPECT_EQ(plain.precision, Precision::fp32);
  EXPECT_EQ(plain.layout.zero_stage, 0);
  EXPECT_FALSE(job_of_config(R"({"zero_optimization": {"stage": 2}})").overlap);
  EXPECT_TRUE(job_of_config(R"({"zero_optimization": {"stage": 2}})", "--zero-stage 3").overlap);
}

TEST(DeepSpeedConfig, TwoBatchSizesGiveTheThird) {
  const auto batch = [](std::string_view json, std::string_view flags = {}) {
    const Job job = job_of_config(json, flags);
    return fmt::format("{} x {}", job.micro_batch, job.microbatches());
  };
  constexpr std::string_view all =
      R"({"train_batch_size": 48, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 3})";
  EXPECT_EQ(batch(all), "4 x 3");
  EXPECT_EQ(batch(all, "--micro-batch 2"), "2 x 6");
  EXPECT_EQ(batch(all, "--global-batch 16"), "4 x 1");
  EXPECT_EQ(batch(all, "--set gradient_accumulation_steps=5"), "4 x 5");
  EXPECT_EQ(batch(R"({"train_batch_size": 48})"), "12 x 1");
  EXPECT_EQ(batch(R"({"train_batch_size": 48, "gradient_accumulation_steps": 3})"), "4 x 3");
  EXPECT_REFUSED(batch(R"({"train_batch_size": 50})"), "ds.json: train_batch_size 50");
  EXPECT_REFUSED(batch(all, "--gpus 2"), "ds.json: train_batch_size 48");
}

TEST(DeepSpeedConfig, WhatIsNotModelledIsRefusedByName) {
  constexpr std::string_view offload = R"({"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}})";
  EXPECT_REFUSED(job_of_config(offload), "ds.json: zero_optimization.offload_param.device cpu");
  EXPECT_EQ(job_of_config(offload, "--set offload_param.device=none").layout.zero_stage, 3);
  EXPECT_REFUSED(job_of_config(R"({"zero_optimization": {"zero_quantized_weights": true}})"), "ZeRO++");
  EXPECT_REFUSED(job_of_config(R"({"zero_optimization": {"stage": 2, "mics_shard_size": 2}})"), "MiCS");
  EXPECT_REFUSED(job_of_config(R"({"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "nvme"}}})"),
                 "offload_optimizer.device nvme: tutti does not model offloading to NVMe");
  EXPECT_REFUSED(job_of_config(R"({"optimizer": {"type": "Lamb"}})"), "optimizer.type Lamb");
  EXPECT_REFUSED(job_of_config(R"({"fp16": {"enabled": true}, "bf16": {"enabled": true}})"), "only one");
  EXPECT_REFUSED(job_of_config(R"({"zero_optimization": {"reduce_bucket_size": [1]}})"), "reduce_bucket_size");
  EXPECT_REFUSED(job_of_config(R"({"zero_optimization": {"stage": 4}})"), "zero_optimization.stage 4");
}

TEST(DeepSpeedConfig, OffloadDependsOnTheStageAndYieldsToAFlag) {
  constexpr std::string_view both =
      R"({"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}})";
  EXPECT_EQ(job_of_config(both).layout.offload, Offload::parameters);
  EXPECT_EQ(job_of_config(both, "--zero-stage 2").layout.offload, Offload::optimizer);
  EXPECT_EQ(job_of_config(both, "--offload none").layout.offload, Offload::none);
  EXPECT_EQ(job_of_config(R"({"zero_optimization": {"stage": 2, "cpu_offload": true}})").layout.offload,
            Offload::optimizer);
}

TEST(DeepSpeedConfig, WithoutAnOptimizerLeavesPyTorchsOwn) {
  const auto form = [](std::string_view json, std::string_view flags = {}) {
    return deepspeed::settings_of(job_of_config(json, flags)).optimizer.form;
  };
  EXPECT_EQ(form(R"({"zero_optimization": {"stage": 2}})"), OptimizerForm::foreach);
  EXPECT_EQ(form(R"({"zero_optimization": {"stage": 2}})", "--set fused=true"), OptimizerForm::fused);
  EXPECT_EQ(form(R"({"zero_optimization": {"stage": 2}})", "--offload optimizer"), OptimizerForm::fused);
  EXPECT_EQ(form(R"({"optimizer": {"type": "AdamW"}})"), OptimizerForm::fused);
}

TEST(DeepSpeedConfig, AWrittenOneStatesItsOptimizerAndClipping) {
  Warnings warnings;
  EXPECT_THAT(to_deepspeed_config(small_job("--framework deepspeed"), warnings),
              AllOf(HasSubstr(R"("gradient_clipping": 1)"), HasSubstr(R"("type": "AdamW")")));
}

TEST(DeepSpeedConfig, UnknownMisplacedAndGuessedKeysAreWarnedOf) {
  Warnings warnings;
  const Job job = job_of_config(R"({"novelty": {"on": 1}, "reduce_bucket_size": 5, "sparse_gradients": true,
                                    "train_micro_batch_size_per_gpu": "auto"})",
                                "", warnings);
  EXPECT_FALSE(job.settings.has("reduce_bucket_size"));
  EXPECT_THAT(warnings.messages(),
              AllOf(Contains(HasSubstr("novelty.on")), Contains(HasSubstr("only inside \"zero_optimization\"")),
                    Contains(HasSubstr("sparse gradients")), Contains(HasSubstr("--micro-batch sets it"))));
}

TEST(DeepSpeedConfig, AicbsNamesAreSettings) {
  const Job job = small_job(
      "--framework deepspeed --gpus 2 --set stage=3 --set prefetch_bucket_size=1e9 --set allgather_bucket_size=1e9 "
      "--set max_live_parameters=6e8 --set param_persistence_threshold=1e6 --set model_persistence_threshold=7 "
      "--set contiguous_gradients=false --set amp_enabled=false");
  EXPECT_EQ(job.layout.zero_stage, 3);
  EXPECT_EQ(deepspeed::settings_of(job).prefetch_bucket_size, 1'000'000'000);
  EXPECT_EQ(deepspeed::settings_of(job).model_persistence_threshold, 7);
}

TEST(DeepSpeedConfig, ReadsBackAsTheSameJob) {
  for (const std::string_view flags :
       {"--dtype fp32", "--zero-stage 1 --overlap --dtype fp16 --micro-batch 3 --global-batch 24",
        "--zero-stage 2 --set reduce_bucket_size=auto --set gradient_clipping=0.5 --set communication_data_type=fp32",
        "--zero-stage 2 --set bf16.check_grad_overflow=false --set optimizer.params.torch_adam=true",
        "--zero-stage 3 --no-overlap --recompute full --kernels basic --no-flash-attention --set zero_init=true",
        "--zero-stage 3 --set max_live_parameters=5000 --set data_types.grad_accum_dtype=fp32",
        "--zero-stage 3 --offload parameters --set offload_optimizer.pin_memory=false --set zero_hpz_partition_size=2",
        "--zero-stage 3 --shard-group 2 --optimizer muon",
        "--zero-stage 2 --recompute full --lora-rank 4 --lora-dropout 0.1 --storage-dtype nf4 --optimizer adam-8bit",
        "--zero-stage 2 --recompute full --set foreach=true --trainable last-1 --fused-loss"}) {
    const Job job = small_job(fmt::format("--framework deepspeed --gpus 4 --set gradient_clipping=2 {}", flags));
    Warnings written;
    Warnings read;
    EXPECT_EQ(spelled_job(job_of_config(to_deepspeed_config(job, written), "", read)), spelled_job(job));
    EXPECT_THAT(read.messages(), IsEmpty());
    EXPECT_EQ(written.messages().empty(), job.recompute == Recompute::none);
  }
}

TEST(TorchtitanConfig, HoldsTheLayout) {
  Warnings warnings;
  const Job job =
      load_job(options_of_flags(
                   "--model llama-3.1-70b --framework fsdp2 --gpus 256 --tp 8 --cp 2 --sequence-parallel --dtype fp8 "
                   "--seq-len 8192 --global-batch 64 --recompute selective-op --set mesh_shape=2,16"),
               warnings);
  const std::string text = fsdp2_to_torchtitan_config(job, warnings);
  for (const char* line : {"flavor = \"70B\"", "data_parallel_replicate_degree = 2", "data_parallel_shard_degree = 8",
                           "tensor_parallel_degree = 8", "context_parallel_degree = 2", "global_batch_size = 64",
                           "selective_ac_option = \"op\"", "converters = [\"quantize.linear.float8\"]"}) {
    EXPECT_THAT(text, HasSubstr(fmt::format("\n{}\n", line)));
  }
  EXPECT_THAT(warnings.messages(), IsEmpty());
}

TEST(TorchtitanConfig, SaysWhatItCannotHold) {
  Warnings warnings;
  fsdp2_to_torchtitan_config(small_job("--framework fsdp2 --gpus 4 --set reshard_after_forward=2"), warnings);
  EXPECT_THAT(warnings.messages(),
              AllOf(Contains(HasSubstr("fill in [model]")), Contains(HasSubstr("recipe=torchtitan")),
                    Contains(HasSubstr("resharding to fewer ranks"))));
  EXPECT_REFUSED(fsdp2_to_torchtitan_config(small_job("--framework fsdp2 --dtype fp16"), warnings), "no fp16");
}

}  // namespace
}  // namespace tutti
