#include "serving.hpp"
#include "support/scratch.hpp"
#include "traces/workload_formats.hpp"

namespace tutti {
namespace {

TEST(ServingRefusals, NameOptionsOfTheOtherMode) {
  const std::string load = "model=llama-3-8b prompt_len=10 output_len=10 ";
  for (const std::string option : {"zero_stage=1", "global_batch=8", "micro_batch=2", "recompute=full", "cp=2",
                                   "lora_rank=8", "optimizer=sgd", "etp=1"})
    EXPECT_REFUSED(served(load + option), flag_of(text_before(option, "=")) + " " +
                                              std::string(text_after(option, "=")) + ": is an option of training");
  for (const std::string option :
       {"phase=decode", "batch=2", "prompt_len=8", "concurrency=2", "kv_dtype=fp8", "one_batch=true"})
    EXPECT_REFUSED(job_from("model=gpt2 seq_len=8 " + option),
                   std::string(text_after(option, "=")) + ": is an option of inference");
  EXPECT_REFUSED(predict(keywords(load + "tokens=1000")), "tokens 1000: is an option of training");
  EXPECT_REFUSED(plan(keywords(load + "gpus=8 max_vpp=2")), "max_vpp 2: is an option of a plan for training");
  EXPECT_REFUSED(plan(keywords("framework=ddp model=gpt2 gpus=8 seq_len=8 global_batch=8 max_ttft_ms=5")),
                 "max_ttft_ms 5: is an option of inference");
}

TEST(ServingRefusals, KeepAStepAndALoadApart) {
  EXPECT_REFUSED(served("model=gpt2"), "needs a load");
  EXPECT_REFUSED(served("model=gpt2 prompt_len=8"), "--output-len is missing");
  EXPECT_REFUSED(served("model=gpt2 phase=decode seq_len=8 concurrency=2"), "--concurrency 2: describes a load");
  EXPECT_REFUSED(served("model=gpt2 prompt_len=8 output_len=8 batch=2"), "--batch 2: describes one step");
  EXPECT_REFUSED(workload_of(served("model=gpt2 prompt_len=8 output_len=8")), "give --phase");
}

TEST(ServingRefusals, FollowTheEnginesLayouts) {
  const std::string step = "model=mixtral-8x7b phase=decode seq_len=8 ";
  EXPECT_REFUSED(served(step + "tp=4 ep=2"), "--ep 2 must be 1 or tp x dp = 4");
  EXPECT_REFUSED(served(step + "tp=4 ep=4 dispatcher=deepep"), "needs --dp above 1");
  EXPECT_REFUSED(served(step + "dp=4 ep=4 dispatcher=hybridep"), "valid: allgather, deepep");
  EXPECT_REFUSED(served(step + "set=speculative_config=ngram"), "speculative decoding");
}

TEST(ServingRefusals, OfWeightsThatLeaveNoRoom) {
  for (const std::string words : {"phase=decode seq_len=8", "prompt_len=8 output_len=8"})
    EXPECT_REFUSED(predict(keywords("model=llama-3-70b " + words)), "the weights leave no room for one sequence");
  EXPECT_REFUSED(predict(keywords("model=llama-3-8b prompt_len=1000000 output_len=8")),
                 "no room for one sequence of 1,000,008 tokens");
  EXPECT_REFUSED(plan(keywords("model=deepseek-v3 gpus=4 prompt_len=8 output_len=8")),
                 "in no layout do the weights leave room");
}

TEST(ServingTable, MixesLoadsStepsAndTraining) {
  const Scratch folder;
  const std::string path = folder.file("rows.csv",
                                       "framework,model,prompt_len,output_len,one_batch,phase,seq_len\n"
                                       "vllm,llama-3-8b,100,10,0,,\nvllm,llama-3-8b,100,1,1,,\n"
                                       "vllm,llama-3-8b,,,,decode,100\nddp,gpt2,,,,,100\n");
  const Value::Array rows = predict(Value::object({{"runs", path}, {"cluster", "h100"}})).data.at("rows").as_array();
  EXPECT_EQ(rows.at(0).at("tpot_ms"),
            predict(keywords("model=llama-3-8b prompt_len=100 output_len=10")).data.at("tpot_ms"));
  EXPECT_TRUE(rows.at(1).at("tpot_ms").is_null());
  EXPECT_EQ(rows.at(2).at("step_time_s"),
            predict(keywords("model=llama-3-8b phase=decode seq_len=100")).data.at("step_time_s"));
  EXPECT_GT(rows.at(3).at("step_time_s").as_number(), 0);
}

class AicbInference : public testing::Test {
 protected:
  AicbInference() {
    folder_.file("deepseek.json",
                 R"({"num_layers": 61, "dense_layer": 3, "hidden_size": 7168, "vocab_size": 129280, "d_kv_c": 512,
                      "d_q_c": 1536, "d_r": 64, "head_num": 128, "d_q": 128, "d_kv": 128, "router_expert": 256,
                      "duped_expert": 32, "shared_experts": 1, "moe_router_topk": 8, "expert_dim": 2048})");
  }

  Job job_of(const std::string& flags) {
    const std::string command =
        "python -m workload_generator.SimAI_inference_workload_generator DeepSeek-671B deepseek.json \\\n";
    return load_job({{"from_file", folder_.file("run.sh", command + flags)}}, warnings_);
  }

  std::string written(const Workload& workload, std::string_view format) {
    export_workload(workload, format, folder_.path("out"), &h100(), warnings_);
    return read_text(folder_.path("out"));
  }

  const std::string decode_ =
      "--world_size 32 --tensor_model_parallel_size 8 --expert_model_parallel_size=32 --micro_batch 64 --seq_length "
      "4096 --aiob_enable";
  Scratch folder_;
  Warnings warnings_;
};

TEST_F(AicbInference, FlagsAndConfigAreRead) {
  const Job job = job_of(decode_);
  EXPECT_TRUE(same_architecture(job.model, *find_model_preset("deepseek-v3")));
  EXPECT_EQ(
      to_value(options_of(job)),
      to_value(options_of(served(
          "model=deepseek-v3 gpus=32 tp=8 ep=32 phase=decode batch=64 seq_len=4096 dtype=fp8 dispatcher=deepep"))));
  EXPECT_THAT(warnings_.messages(), testing::Contains(testing::HasSubstr("duped_expert")));
  EXPECT_REFUSED(job_of("--world_size 8 --tensor_model_parallel_size 3 --pipeline_model_parallel 2"),
                 "multiple of tp 3 x pp 2");
  EXPECT_REFUSED(job_of("--stage 3"), "--stage: not a flag of AICB's generators");
}

// The sizes of dispatch and combine are those of AICB's own files.
TEST_F(AicbInference, SimaiFileIsWrittenAndReadBack) {
  const std::string text = written(workload_of(job_of(decode_)), "simai");
  EXPECT_THAT(text,
              testing::StartsWith(
                  "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 32 pp: 1 all_gpus: 32 mode: 1 "));
  EXPECT_THAT(text, testing::ContainsRegex("\nmoe_route\t-1\t[0-9]+\tALLTOALL_EP\t473088\t"));
  EXPECT_THAT(text, testing::ContainsRegex("\nmoe_expert\t-1\t[0-9]+\tALLTOALL_EP\t917504\t"));
  const Workload again = import_workload(folder_.path("out"), {}, warnings_);
  EXPECT_EQ(std::ranges::max(again.groups, {}, &Group::size).size, 32);
}

TEST_F(AicbInference, VidurFileListsEveryStagesLayers) {
  const std::string text =
      written(workload_of(job_of("--world_size 16 --tensor_model_parallel_size 4 --expert_model_parallel_size 8 "
                                 "--micro_batch 32 --pipeline_model_parallel 2")),
              "vidur");
  EXPECT_EQ(std::ranges::count(text, '\n'), 1 + 2 * 61);
  EXPECT_THAT(text, testing::ContainsRegex(
                        "^layer_id\tlayer_name\tcomp_time\tcomm_size\n0\tattention\t[0-9]+\t458752\n0\tmlp\t"));
  EXPECT_THAT(text, testing::ContainsRegex("\n60\tmoe\t[0-9]+\t1390592\n$"));
  EXPECT_REFUSED(written(workload_of(job_from("model=gpt2 seq_len=8")), "vidur"), "holds a step of inference");
}

TEST_F(AicbInference, OwnFileKeepsTheStep) {
  const Workload workload = workload_of(job_of(decode_));
  written(workload, "tutti");
  const Prediction again = predict(import_workload(folder_.path("out"), {}, warnings_), h100());
  EXPECT_EQ(again.step_time_s, predict(workload, h100()).step_time_s);
  EXPECT_EQ(again.peak_memory_gib, predict(workload, h100()).peak_memory_gib);
}

}  // namespace
}  // namespace tutti
