#pragma once

#include "inputs/job_source.hpp"
#include "support/errors.hpp"
#include "support/jobs.hpp"
#include "support/scratch.hpp"

namespace tutti {

/// A folder with a DeepSpeed file for each of two stages, and accelerate's configs.
class FineTuningFiles : public ::testing::Test {
 protected:
  FineTuningFiles() {
    scratch_.file("ds/zero3.json", R"({"train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto",
      "gradient_accumulation_steps": "auto", "gradient_clipping": "auto", "bf16": {"enabled": "auto"},
      "fp16": {"enabled": "auto"}, "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"}})");
    scratch_.file("ds/zero2.json", R"({"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": true},
      "optimizer": {"type": "AdamW"},
      "zero_optimization": {"stage": 2, "overlap_comm": true, "offload_optimizer": {"device": "cpu"}}})");
    scratch_.file("fsdp.yaml", R"(distributed_type: FSDP
fsdp_config:
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_backward_prefetch: BACKWARD_PRE
  fsdp_sharding_strategy: FULL_SHARD  # or HYBRID_SHARD
mixed_precision: bf16
num_machines: 2
num_processes: 8
)");
    scratch_.file("zero.yaml", R"(deepspeed_config:
  gradient_accumulation_steps: 4
  zero3_init_flag: false
  zero_stage: 3
distributed_type: DEEPSPEED
mixed_precision: bf16
num_processes: 8
)");
  }

  /// The flags are as `options_from` takes them.
  Options flags_for(const std::string& path, std::string_view flags) const {
    Options given = options_from(flags);
    given.set("from_file", path);
    return given;
  }

  Job job_of(std::string_view text, std::string_view flags = "gpus=8") {
    warnings_ = {};
    return load_job(flags_for(scratch_.file("configs/job", text), flags), warnings_);
  }

  std::string warned() const { return join(warnings_.messages(), "\n"); }

  Scratch scratch_;
  Warnings warnings_;
};

/// "name=value" for each option and setting of the job.
inline std::vector<std::string> words_of(const Job& job) {
  std::vector<std::string> words;
  const Options options = options_of(job);
  for (const Options::Entry& entry : options.entries())
    words.push_back(entry.name == "set" ? entry.value : entry.name + "=" + entry.value);
  return words;
}

inline const std::string axolotl = "base_model: NousResearch/Meta-Llama-3-8B\nsequence_len: 1024\n";
inline const std::string llama_factory = "model_name_or_path: Qwen/Qwen2.5-7B-Instruct\nstage: sft\ndataset: chats\n";

}  // namespace tutti
