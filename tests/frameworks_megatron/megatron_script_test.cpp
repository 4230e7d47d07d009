#include "frameworks/configs.hpp"
#include "frameworks/megatron/patterns.hpp"
#include "frameworks/megatron/settings.hpp"
#include "frameworks/megatron/split.hpp"
#include "jobs.hpp"
#include "model/description.hpp"
#include "model/shape.hpp"

namespace tutti {
namespace {

constexpr std::string_view least_flags =
    "--num-layers 4 --hidden-size 96 --num-attention-heads 4 --seq-length 32 --max-position-embeddings 64 "
    "--vocab-size 1000 ";

Job job_of_script(std::string_view text, Warnings& warnings, const Options& given = {}) {
  Options options = read_megatron_script(text, "run.sh", given, warnings);
  for (const Options::Entry& entry : given.entries()) options.add(entry.name, entry.value);
  return make_job(options, make_model(options), warnings);
}

Job job_with_flags(std::string_view more, Warnings& warnings) {
  return job_of_script(std::string(least_flags) + std::string(more), warnings, {{"gpus", "4"}});
}

Job job_with_flags(std::string_view more) {
  Warnings warnings;
  return job_with_flags(more, warnings);
}

Shape shape_of(const Job& job) { return read_shape({}, job.model.options); }

std::string script_of(std::string_view flags) {
  Warnings warnings;
  return to_megatron_flags(load_job(options_of_flags("--seq-len 256 " + std::string(flags)), warnings), 8, warnings);
}

TEST(MegatronScript, WhatIsLeftOutTakesMegatronsDefaults) {
  const Job job = job_with_flags("");
  EXPECT_EQ(job.precision, Precision::fp32);
  EXPECT_EQ(shape_of(job).ffn, 384);
  EXPECT_EQ(job.model.positions, 64);
  EXPECT_TRUE(job.model.tied_embeddings && shape_of(job).bias && shape_of(job).qkv_bias && !shape_of(job).gated_mlp);
  const megatron::Settings settings = megatron::settings_of(job);
  EXPECT_TRUE(settings.attention_mask);
  EXPECT_EQ(settings.modules.loss, op::Loss::Kernel::sharded);
  EXPECT_EQ(settings.dropout, 0.1);
  EXPECT_EQ(shape_of(job_with_flags("--swiglu")).ffn, 256);
  EXPECT_TRUE(shape_of(job_with_flags("--quick-geglu")).gated_mlp);
  EXPECT_EQ(shape_of(job_with_flags("--num-query-groups 2")).kv_heads, 4);
  EXPECT_FALSE(megatron::settings_of(job_with_flags("--overlap-grad-reduce --use-distributed-optimizer"))
                   .buffers.overlap_param_gather);
}

TEST(MegatronScript, ReadsALaunchScript) {
  Warnings warnings;
  const Job job = job_of_script(R"(#!/bin/bash
#SBATCH --nodes=4
TP=2
DATA=$1
MODEL=(--num-layers 4 --hidden-size $((48 * TP)) --num-attention-heads 4  # small
       --seq-length=32 --position-embedding-type rope)
echo --num-layers 9
torchrun --nproc_per_node 8 --nnodes $SLURM_NNODES --master_addr $HEAD pretrain_gpt.py "${MODEL[@]}" \
  --tensor-model-parallel-size $TP --bf16 --lr 3e-4 --data-path $DATA --tokenizer-type GPT2BPETokenizer \
  --no-save-optim | tee log
)",
                                warnings, {{"vocab", "50257"}});
  EXPECT_EQ(job.layout, (Layout{.dp = 16, .tp = 2, .etp = 2}));
  EXPECT_EQ(job.model.hidden, 96);
  EXPECT_EQ(job.model.layers(), 4);
  EXPECT_THAT(warnings.messages(), testing::IsEmpty());
}

TEST(MegatronScript, TakesAicbsFlags) {
  Warnings warnings;
  const Job job = job_of_script(
      "python -m workload_generator.generate_megatron_workload --frame Megatron --world_size 16 --model_name x "
      "--tensor_model_parallel_size 2 --pipeline_model_parallel 2 --num_layers 4 --hidden_size 96 "
      "--num_attention_heads 4 --global_batch 32 --micro_batch 2 --enable_sequence_parallel --workload_only "
      "--use-distributed-optimizer --moe_enable --num_experts 4 --moe_router_topk 2 --expert_model_parallel_size 2",
      warnings);
  EXPECT_EQ(job.layout,
            (Layout{.dp = 4, .tp = 2, .pp = 2, .ep = 2, .etp = 2, .sequence_parallel = true, .zero_stage = 1}));
  EXPECT_EQ(job.microbatches(), 4);
  EXPECT_EQ(job.precision, Precision::bf16);
  EXPECT_THAT(warnings.messages(), testing::IsEmpty());

  const Job zero = job_of_script(
      "--frame DeepSpeed --world_size 8 --num_attention_heads 8 --stage 2 --reduce_bucket_size 1e6", warnings);
  EXPECT_EQ(zero.framework, "deepspeed");
  EXPECT_EQ(zero.layout.zero_stage, 2);
  EXPECT_EQ(zero.settings.count("reduce_bucket_size"), 1'000'000);
}

TEST(MegatronScript, SetTakesTheSameFlags) {
  const Job job = small_job(
      "--gpus 4 --set tensor_model_parallel_size=2 --set enable_sequence_parallel=true "
      "--set kv_channels=16 --set no-align-grad-reduce=true --set lr=1e-4");
  EXPECT_EQ(shape_of(job).head_dim, 16);
  EXPECT_FALSE(megatron::settings_of(job).buffers.align_grad_reduce);
  EXPECT_EQ(job.layout, (Layout{.dp = 2, .tp = 2, .etp = 2, .sequence_parallel = true}));
}

TEST(MegatronScript, NamesWhatItDoesNotModel) {
  Warnings warnings;
  job_with_flags(
      "--bf16 $MORE --sequence-paralel --use-sharp --num-experts 4 "
      "--moe-token-dispatcher-type alltoall_seq",
      warnings);
  for (const char* words : {"did you mean --sequence-parallel", "--use-sharp is not modelled",
                            "--moe-token-dispatcher-type alltoall_seq", "not set by the script"}) {
    EXPECT_THAT(warnings.messages(), mentions(words));
  }
  small_job("--positions 64 --set max_position_embeddings=128 --set data_parallel_random_init=true", warnings);
  EXPECT_THAT(warnings.messages(), mentions("--positions sets a learned table"));
  EXPECT_THAT(warnings.messages(), mentions("data_parallel_random_init is not modelled"));
  EXPECT_REFUSED(job_with_flags("--optimizer-cpu-offload --optimizer-offload-fraction 0.5"),
                 "only the whole optimizer");
  EXPECT_REFUSED(job_with_flags("--optimizer lion"), "run.sh: --optimizer lion");
  EXPECT_REFUSED(job_with_flags("--bf16 --fp16"), "exclude each other");
  EXPECT_REFUSED(job_with_flags("--micro-batch-size"), "needs a value");
  EXPECT_REFUSED(job_with_flags("--micro-batch-size many"), "run.sh: --micro-batch-size");
  EXPECT_REFUSED(job_with_flags("--micro-batch-size $MBS"), "give --micro-batch");
  EXPECT_REFUSED(job_with_flags("--overlap-param-gather"), "needs overlap_grad_reduce");
  EXPECT_REFUSED(small_job("--layers 4 --experts 2 --top-k 1 --set moe_layer_freq=[1,1,0,1]"), "--layer-types");
  EXPECT_REFUSED(job_with_flags("--experimental-attention-variant dsv4_hybrid"), "reads only gdn and dsa");
  EXPECT_REFUSED(job_with_flags("--experimental-attention-variant gdn"), "needs --linear-attention-freq");
  EXPECT_REFUSED(job_with_flags("--window-size 7,0 --window-attn-skip-freq [1,0]"), "lists 2 layers");
  EXPECT_REFUSED(job_of_script("--num-layers 2 --hidden-size 8 --num-attention-heads 2 --tokenizer-type X", warnings),
                 "give --vocab");
  EXPECT_REFUSED(job_of_script("python pretrain_bert.py --num-layers 2", warnings), "decoder-only");
  EXPECT_REFUSED(job_of_script("ls -l", warnings), "no command has Megatron's flags");
}

TEST(MegatronScript, GivesExpertsToTheLayersThatMegatronDoes) {
  const auto layers_with_experts = [](const std::string& frequency) {
    const Model model = job_with_flags("--num-layers 7 --num-experts 4 --moe-layer-freq " + frequency).model;
    std::string digits;
    for (Count layer = 0; layer < model.layers(); ++layer) {
      digits += kind_of(model.decoder[layer].back().body) == "experts" ? '1' : '0';
    }
    return digits;
  };
  EXPECT_EQ(layers_with_experts("1"), "1111111");
  EXPECT_EQ(layers_with_experts("2"), "1010101");
  EXPECT_EQ(layers_with_experts("3"), "1001001");
  EXPECT_EQ(layers_with_experts("9"), "1000000");
  EXPECT_EQ(layers_with_experts("[0,1,0,0,1,0,0]"), "0100100");
  EXPECT_EQ(layers_with_experts("[0,0,0,0,1,0,1]"), "0000101");
  EXPECT_EQ(layers_with_experts("[0,0,1,0,0,0,0]"), "0010000");
  EXPECT_EQ(layers_with_experts("[1,1,0,1,0,0,0]"), "1101000");
  EXPECT_EQ(layers_with_experts("[0]*7"), "0000000");
  EXPECT_EQ(layers_with_experts("3 --softmax-type learnable"), "1001001");
  EXPECT_REFUSED(layers_with_experts("0"), "--moe-layer-freq 0: must be at least 1");
}

TEST(MegatronScript, GathersTokensUnlessItNamesAnotherDispatcher) {
  Warnings warnings;
  EXPECT_EQ(job_with_flags("--num-experts 4", warnings).dispatcher, DispatcherKind::allgather);
  EXPECT_THAT(warnings.messages(), testing::IsEmpty());
  EXPECT_EQ(megatron::settings_of(small_job("--experts 4 --top-k 2")).dispatcher, DispatcherKind::alltoall);
}

TEST(MegatronScript, ReadsTheOlderFlagsForExpertsAndGraphs) {
  Warnings warnings;
  const Job job = job_with_flags(
      "--bf16 --fp8-format hybrid --num-experts 8 --expert-model-parallel-size 4 --moe-token-dispatcher-type flex "
      "--moe-enable-deepep --moe-deepep-num-sms 16 --moe-hybridep-num-sms 32 --moe-router-num-groups 4 "
      "--moe-router-group-topk 2 --moe-layer-recompute --external-cuda-graph --cuda-graph-scope attn",
      warnings);
  EXPECT_THAT(warnings.messages(), testing::IsEmpty());
  const megatron::Settings settings = megatron::settings_of(job);
  EXPECT_EQ(settings.deepep, (DeepEpOptions{.fp8 = false, .multiprocessors = 16}));
  EXPECT_EQ(shape_of(job).top_groups, 2);
  EXPECT_EQ(settings.recomputed, (RecomputedModules{.core_attn = true, .moe = true}));
  EXPECT_EQ(settings.graphed, GraphedModules{.attn = true});
}

TEST(MegatronScript, ReadsItsPatterns) {
  EXPECT_EQ(megatron::expand_layer_pattern("([0]*2+[1, 0] * 2)"), "001010");
  EXPECT_EQ(megatron::read_pipeline_layout("Et*3|(tt|)*2,L").value().chunk_layers, (std::vector<Count>{3, 2, 2, 0}));
  for (const std::string_view text : {"", "tL", "E(tL", "Et)L", "*2", "Et*L", "EmtL", "E((t*9999)*9999)*9999L"}) {
    EXPECT_FALSE(megatron::read_pipeline_layout(text)) << text;
  }
}

TEST(MegatronScript, AWrittenJobReadsBackTheSame) {
  const std::vector<std::string> jobs{
      "--dp 3",
      "--dp 2 --tp 2 --pp 2 --vpp 2 --micro-batches 4 --sequence-parallel --zero-stage 1 --overlap --dtype fp8",
      "--dp 2 --cp 2 --dtype mxfp8 --recompute selective --set cp_comm_type=a2a --set ddp_bucket_size=1e4 --overlap",
      "--layers 14 --pp 4 --vpp 2 --micro-batches 8 --set overlap_p2p_comm=false --set align_grad_reduce=false",
      ("--pp 3 --stage-layers 1,5,2 --dtype fp16 --kernels basic --no-flash-attention --no-gated-mlp --bias --qkv-bias "
       "--norm layer --positions 64 --tied-embeddings --recompute full --set recompute_method=block"),
      ("--dp 4 --experts 8 --top-k 3 --ep 2 --expert-ffn 48 --shared-expert-ffn 64 --dense-layers 2 --router-bias "
       "--kv-heads 8 --kv-lora-rank 16 --q-lora-rank 24 --rope-dim 8 --set moe_expert_capacity_factor=1.5"),
      ("--dp 4 --experts 4 --top-k 2 --ep 4 --expert-period 3 --expert-shift 2 "
       "--set moe_token_dispatcher_type=allgather"),
      "--dp 2 --experts 4 --top-k 1 --expert-period 2 --qk-norm --sliding-window 16 --full-attention-period 4",
      "--sliding-window 16 --full-attention-layers 3",
      "--pp 2 --stage-layers 5,3 --micro-batches 2 --mtp-layers 2"};
  for (const std::string& flags : jobs) {
    SCOPED_TRACE(flags);
    const Job job = small_job(flags);
    Warnings warnings;
    const Job again = job_of_script(to_megatron_flags(job, 8, warnings), warnings);
    EXPECT_THAT(warnings.messages(), testing::IsEmpty());
    EXPECT_TRUE(same_architecture(again.model, job.model));
    EXPECT_TRUE(megatron::settings_of(again) == megatron::settings_of(job));
    EXPECT_EQ(megatron::chunk_layers(again), megatron::chunk_layers(job));
    expect_same_calls_and_memory(job, again);
  }
}

TEST(MegatronScript, ReadsMultiTokenPrediction) {
  const std::string flags = "--pipeline-model-parallel-size 2 --mtp-num-layers 1 --pipeline-model-parallel-layout ";
  const Job job = job_with_flags(flags + "'Ettt|tmL'");
  EXPECT_EQ(job.model.mtp.depth, 1);
  EXPECT_EQ(job.layout.stage_layers, (std::vector<Count>{3, 1}));
  EXPECT_REFUSED(job_with_flags(flags + "'Ettt|tmmL'"), "has 2 m, but --mtp-num-layers is 1");
  EXPECT_REFUSED(job_with_flags(flags + "'Ettttm|||L'"), "in the loss's chunk or the one before");
  EXPECT_EQ(small_job("--set mtp_num_layers=2").model.mtp.depth, 2);
  EXPECT_THAT(script_of("--model llama-3-8b --mtp-layers 1 --pp 2 --stage-layers 18,14"),
              testing::HasSubstr("'Et*18|t*14mL'"));
}

TEST(MegatronScript, HoldsTheModelsThatMegatronHasFlagsFor) {
  const std::pair<std::string, std::string> models[] = {
      {"gpt-oss-20b", "--softmax-type learnable\n  --window-size 127,0\n  --window-attn-skip-freq 2\n"},
      {"qwen3-next-80b-a3b", "--linear-attention-freq 4\n"},
      {"qwen3.5-27b", "--attention-output-gate\n  --rotary-percent 0.25\n"},
      {"glm-4.5-air", "--moe-layer-freq '([0]*1+[1]*45)'\n"},
      {"deepseek-v3.2", "--dsa-indexer-topk 2048\n"}};
  for (const auto& [name, lines] : models) {
    const std::string script = script_of("--model " + name);
    EXPECT_THAT(script, testing::HasSubstr(lines));
    Warnings warnings;
    EXPECT_EQ(first_lost_feature(*find_model_preset(name), job_of_script(script, warnings).model), std::nullopt)
        << name;
    EXPECT_THAT(warnings.messages(), testing::IsEmpty());
  }
}

TEST(MegatronScript, IsRefusedForAModelThatFlagsCannotDescribe) {
  EXPECT_REFUSED(script_of("--model nemotron-3-nano"), "cannot describe nemotron-3-nano: it has mamba blocks");
  EXPECT_REFUSED(script_of("--model deepseek-v4-flash"), "compressed_attention blocks");
  EXPECT_REFUSED(script_of("--model llama-4-scout"), "attention_chunk=8192 in the attention of layer 0");
  EXPECT_REFUSED(script_of("--model minimax-m2"), "qk_norm_across_heads=true");
  EXPECT_REFUSED(script_of("--model llama-3-8b --residual-streams 4"), "residual_streams=4");
}

TEST(MegatronScript, WarnsOfWhatFlagsCannotHold) {
  Warnings warnings;
  to_megatron_flags(small_job("--set moe_imbalance=0.2"), 8, warnings);
  EXPECT_THAT(warnings.messages(), mentions("moe_imbalance"));
  to_megatron_flags(small_job("--sandwich-norms"), 8, warnings);
  EXPECT_THAT(warnings.messages(), mentions("output_norm=true"));
}

TEST(MegatronScript, StatesHowSparseAttentionRunsAndWarnsOfOtherWays) {
  const std::string script = script_of("--model deepseek-v3.2 --cp 2");
  EXPECT_THAT(script, testing::HasSubstr("--cp-comm-type allgather\n"));
  Warnings warnings;
  job_of_script(replace_all(script, "--dsa-kernel-backend tilelang", ""), warnings);
  EXPECT_THAT(warnings.messages(), mentions("--dsa-kernel-backend none"));
}

}  // namespace
}  // namespace tutti
