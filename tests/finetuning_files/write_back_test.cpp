#include <fmt/core.h>

#include <random>

#include "finetuning_files/files.hpp"
#include "io/files.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

class WriteBack : public FineTuningFiles {
 protected:
  FineTuning file_at(const std::string& path) {
    const Options given = flags_for(path, "");
    return JobSource(given).fine_tuning(given).value();
  }

  std::vector<WrittenFile> written(std::string_view text, std::string_view flags, const std::string& name = "job.yml") {
    const std::string path = scratch_.file(name, text);
    return file_at(path).write_back(load_job(flags_for(path, flags), warnings_), warnings_);
  }

  /// A file of each form.
  std::vector<std::string> originals() {
    scratch_.file("sft.yaml", llama_factory + "bf16: true\n");
    scratch_.file("trl.yaml", "model_name_or_path: llama-2-7b\ndataset_name: chats\n");
    scratch_.file("fsdp.json",
                  R"({"version": 1, "activation_checkpointing": true, "backward_prefetch": "BACKWARD_PRE"})");
    const std::string json = R"({
  "model_name_or_path": "gpt2",
  "deepspeed": "ds/zero3.json", "bf16": true,"block_size": 64
})";
    const std::string arguments = " --model_name_or_path llama-2-7b --block_size 512 --bf16 True --do_train";
    return {
        axolotl + "micro_batch_size: 2\nbatch_size: 4\nflash_attention: true\ndeepspeed:\n",
        axolotl + "adapter: qlora\nload_in_4bit: true\nlora_r: 8\nlora_target_linear: true\ndeepspeed: ds/zero3.json",
        axolotl + "deepspeed:\n  zero_optimization:\n    stage: 2\ngradient_checkpointing: true\n",
        axolotl + "fsdp:\n  - full_shard\n  - offload\nfsdp_config:\n  fsdp_activation_checkpointing: true\n",
        axolotl + "fsdp_version: 2\nfsdp_config: {offload_params: true}\ndp_shard_size: 2\ndp_replicate_size: 4\n",
        llama_factory + "finetuning_type: full\ndeepspeed: ds/zero2.json\ngradient_checkpointing: true\n",
        llama_factory + "fp16: true\nfsdp: [full_shard, auto_wrap]\nfsdp_config: fsdp.json\n",
        json,
        "CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7 llamafactory-cli train sft.yaml per_device_train_batch_size=2",
        "accelerate launch --config_file fsdp.yaml \\\n  src/train.py sft.yaml\n",
        "accelerate launch --config_file=zero.yaml train.py" + arguments,
        "accelerate launch --use_deepspeed --zero_stage 1 --num_processes 8 train.py" + arguments,
        "accelerate launch --multi_gpu train.py --gradient_checkpointing" + arguments,
        "trl sft --config trl.yaml --accelerate_config fsdp1",
        "model_name_or_path: gpt2\naccelerate_config: zero2\n",
        "ARGS=\"--per_device_train_batch_size 2 --deepspeed ds/zero3.json\"\ndeepspeed \"train.py\" $ARGS" + arguments,
        "ARGS=(\n  --fsdp shard_grad_op auto_wrap\n  --fsdp_config fsdp.json\n)\ntorchrun t.py \"${ARGS[@]}\"" +
            arguments,
        read_text(scratch_.path("fsdp.yaml")),
        read_text(scratch_.path("zero.yaml"))};
  }

  std::string rejection(std::string_view text, std::string_view flags) {
    const Job job = job_of(text, flags);
    return file_at(scratch_.path("configs/job")).check(job).value_or(Rejection{}).message;
  }
};

TEST_F(WriteBack, KeepsEveryOtherByteOfYaml) {
  const std::string text =
      "# Mine.\r\nbase_model: 'llama-3-8b'\r\n\r\nmicro_batch_size: 4   # As on the A100.\r\n"
      "datasets:\r\n- path: chats\r\nfsdp_config:\r\n    fsdp_version: 2\r\n"
      "    fsdp_offload_params: false # Slow.\r\n\r\n# The end.";
  EXPECT_EQ(written(text, "gpus=8")[0].text, text);
  const std::vector<WrittenFile> files = written(text, "gpus=8 micro_batch=1 recompute=full offload=parameters");
  ASSERT_EQ(files.size(), 1);
  EXPECT_EQ(files[0].name, scratch_.path("job.plan.yml"));
  EXPECT_EQ(files[0].text, replace_all(replace_all(text, "size: 4", "size: 1"), "false # Slow.\r\n",
                                       "true # Slow.\r\ngradient_checkpointing: true\r\n"));
}

TEST_F(WriteBack, ChangesAScriptsFlagsWhereTheyStand) {
  const std::string text = R"(BS=8  # Not --per_device_train_batch_size 16
torchrun --nproc_per_node 8 train.py \
    --model_name_or_path llama-2-7b --block_size 512 \
    --fsdp "full_shard auto_wrap" \
    --per_device_train_batch_size $BS --bf16 2>&1 | tee log
)";
  scratch_.file("run.plan.deepspeed.json", "{}");
  const std::vector<WrittenFile> files = written(text, "framework=deepspeed zero_stage=2 micro_batch=2", "run.sh");
  ASSERT_EQ(files.size(), 2);
  EXPECT_EQ(files[1].name, scratch_.path("run.plan2.deepspeed.json"));
  EXPECT_EQ(files[0].text, R"(BS=8  # Not --per_device_train_batch_size 16
torchrun --nproc_per_node 8 train.py \
    --deepspeed )" + files[1].name +
                               R"( \
    --model_name_or_path llama-2-7b --block_size 512 \
    --per_device_train_batch_size 2 --bf16 2>&1 | tee log
)");
}

TEST_F(WriteBack, KeepsHowFsdpLoadsTheModel) {
  const std::string text = axolotl + "fsdp_config:\n  fsdp_cpu_ram_efficient_loading: true\n";
  EXPECT_EQ(written(text + "  fsdp_use_orig_params: false\n", "gpus=8 framework=fsdp2")[0].text,
            text + "  auto_wrap_policy: TRANSFORMER_BASED_WRAP\nfsdp_version: 2\n");
}

TEST_F(WriteBack, SaysWhatTheFileDoesNotHold) {
  written("torchrun --nproc_per_node 8 t.py --model_name_or_path gpt2 --block_size 64 --do_train", "gpus=4");
  EXPECT_THAT(warned(), HasSubstr("still starts 8 GPUs, but its batch is for 4"));
  written(read_text(scratch_.path("zero.yaml")), "model=gpt2 seq_len=64 micro_batch=2");
  EXPECT_THAT(warned(), HasSubstr("must run 4 micro-batches of 2 in a step, without checkpointing"));
  EXPECT_REFUSED(written("N=per_device\ntrl sft --model_name_or_path gpt2 --${N}_train_batch_size 4", "micro_batch=2"),
                 "cannot find every place");
}

TEST_F(WriteBack, StaysWithinWhatTheProgramCanRun) {
  const std::string qlora = "trl sft --model_name_or_path llama-2-7b --use_peft --load_in_4bit";
  EXPECT_THAT(rejection(qlora, "gpus=8 framework=fsdp2"), HasSubstr("bnb_4bit_quant_storage"));
  EXPECT_EQ(rejection(qlora + " --bnb_4bit_quant_storage bfloat16", "gpus=8 framework=fsdp2"), "");
  EXPECT_THAT(rejection(axolotl, "gpus=8 framework=megatron"), HasSubstr("under Axolotl, the framework must be"));
  EXPECT_THAT(rejection(axolotl + "optimizer: adamw_bnb_8bit\n", "gpus=8 framework=fsdp2"), HasSubstr("bitsandbytes"));
  EXPECT_EQ(rejection(axolotl, "gpus=8 framework=fsdp2 tp=2"), "");
  EXPECT_THAT(rejection(llama_factory, "gpus=8 framework=fsdp2 tp=2"), HasSubstr("only in Axolotl's config"));
  EXPECT_THAT(rejection(llama_factory + "pure_bf16: true\n", "gpus=8 framework=deepspeed zero_stage=3"),
              HasSubstr("pure_bf16"));
}

TEST_F(WriteBack, ReadsAgainAsTheWinner) {
  constexpr std::string_view shardings[] = {
      "framework=ddp",
      "framework=deepspeed zero_stage=1 offload=none",
      "framework=deepspeed zero_stage=2 offload=optimizer",
      "framework=deepspeed zero_stage=3 offload=parameters",
      "framework=deepspeed zero_stage=3 offload=none set=zero_hpz_partition_size=4",
      "framework=fsdp1 zero_stage=3 offload=none",
      "framework=fsdp1 zero_stage=3 offload=parameters",
      "framework=fsdp1 zero_stage=2 offload=none",
      "framework=fsdp2 zero_stage=2 offload=none shard_group=0",
      "framework=fsdp2 zero_stage=3 offload=parameters shard_group=0",
      "framework=fsdp2 zero_stage=3 offload=none shard_group=4",
      "framework=fsdp2 zero_stage=3 offload=none shard_group=0 tp=2 cp=2"};
  std::mt19937 random(16);
  int trials = 0;
  for (const std::string& text : originals()) {
    const std::string path = scratch_.file("job", text);
    const FineTuning file = file_at(path);
    const bool holds_run = file.program() != "accelerate";
    for (const std::string_view sharding : shardings) {
      // No framework splits 4-bit weights or a fused loss.
      if (contains(sharding, "tp=") && (contains(text, "qlora") || file.program() == "TRL")) continue;
      const std::string run = fmt::format("micro_batch={} micro_batches={} recompute={}", 1 << random() % 4,
                                          1 + random() % 4, random() % 2 == 0 ? "none" : "full");
      const std::string beside = holds_run ? "gpus=8" : "model=gpt2 seq_len=64 " + run;
      const Job winner = load_job(flags_for(path, fmt::format("{} {} {}", beside, sharding, run)), warnings_);
      if (file.check(winner)) continue;
      SCOPED_TRACE(fmt::format("{} {}\n{}", sharding, run, text));
      std::vector<WrittenFile> files;
      ASSERT_NO_THROW(files = file.write_back(winner, warnings_, scratch_.path(fmt::format("plan{}", ++trials))));
      for (const WrittenFile& each : files) std::ofstream(each.name) << each.text;
      std::vector<std::string> words = words_of(load_job(flags_for(files[0].name, beside), warnings_));
      std::erase(words, "offload_optimizer.pin_memory=true");  // The default, which a written file states.
      EXPECT_THAT(words, ::testing::UnorderedElementsAreArray(words_of(winner))) << files[0].text;
    }
  }
  EXPECT_GT(trials, 150);
}

TEST_F(WriteBack, TakesOrRefusesADamagedFile) {
  constexpr std::string_view marks = " \n:\"'\\{}[]-=#$,(";
  std::mt19937 random(7);
  int refused = 0;
  for (const std::string& original : originals()) {
    for (int trial = 0; trial < 8; ++trial) {
      std::string text = original;
      const std::size_t at = random() % text.size();
      const std::size_t length = random() % 4;
      text.replace(at, length, 1, marks[random() % marks.size()]);
      try {
        const std::string path = scratch_.file("job", text);
        const Options given = flags_for(path, "model=gpt2 seq_len=64 gpus=8 framework=fsdp1 micro_batch=3");
        if (const auto file = JobSource(given).fine_tuning(given))
          file->write_back(load_job(given, warnings_), warnings_);
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 10);
  EXPECT_LT(refused, 140);
}

}  // namespace
}  // namespace tutti
