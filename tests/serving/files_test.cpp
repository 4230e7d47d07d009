#include "serving.hpp"
#include "support/scratch.hpp"
#include "traces/aicb/aiob.hpp"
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

Count sequence_bytes(const Job& job) { return Engine(job, h100()).room(1024).sequence; }

TEST(RecurrentState, HasTheTypeThatTheEngineTakesFromTheConfig) {
  const std::string load = " prompt_len=900 output_len=124";
  // 48 layers of 48 x 128 x 128 floats and 3 x 10,240 halves, and 16 of 4 KiB a token.
  EXPECT_EQ(sequence_bytes(served("model=qwen3.5-27b" + load)), 221'052'928);
  const Scratch folder;
  const auto bytes_of_config = [&](std::string_view type, std::string_view key, std::string_view value) {
    const std::string config =
        fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 4, "{}": "{}"}})", type, key, value);
    Warnings warnings;
    const Job job =
        load_job(options_from("framework=vllm model=" + folder.file("config.json", config) + load), warnings);
    EXPECT_EQ(sequence_bytes(load_job(read_job_file(to_job_file(job), "job.yaml"), warnings)), sequence_bytes(job));
    return sequence_bytes(job);
  };
  for (const auto& [type, gain] : {std::pair<std::string_view, Count>("qwen3_5", 3 * 32 * 128 * 128 * 2),
                                   {"qwen3_5_moe", 3 * 32 * 128 * 128 * 2},
                                   {"qwen3_next", 0}})
    EXPECT_EQ(bytes_of_config(type, "mamba_ssm_dtype", "float32") - bytes_of_config(type, "dtype", "bfloat16"), gain);
  EXPECT_EQ(bytes_of_config("nemotron_h", "dtype", "bfloat16") -
                bytes_of_config("nemotron_h", "mamba_ssm_cache_dtype", "float16"),
            128 * 64 * 128 * 2);
  EXPECT_REFUSED(bytes_of_config("qwen3_5", "mamba_ssm_dtype", "int4"), "mamba_ssm_dtype int4");
}

TEST(QuantizedCheckpoint, IsServedInFp8OrRefusedByName) {
  using testing::ElementsAre;
  using testing::HasSubstr;
  const Scratch folder;
  const std::string load = " prompt_len=100 output_len=10 ";
  const auto config = [&](std::string_view method, std::string_view more = "") {
    return "model=" + folder.file("config.json", fmt::format(R"({{"model_type": "llama", "num_hidden_layers": 2, {}
        "quantization_config": {{"quant_method": "{}"}}}})",
                                                             more, method));
  };
  const auto result = predict(keywords(config("fp8") + load));
  EXPECT_EQ(result.data.at("job").at("dtype"), Value("fp8"));
  EXPECT_THAT(result.warnings, testing::IsEmpty());
  EXPECT_THAT(
      plan(keywords(config("fp8") + load + "gpus=1")).data.at("layouts").as_array().at(0).at("flags").as_string(),
      HasSubstr("--dtype fp8"));
  EXPECT_THAT(predict(keywords(config("fp8") + load + "dtype=bf16")).warnings,
              ElementsAre(HasSubstr("is in fp8, but the weights are counted in bf16")));

  EXPECT_REFUSED(predict(keywords(config("awq") + load)), "weights in awq is not modelled");
  EXPECT_REFUSED(plan(keywords(config("mxfp4") + load + "gpus=1")), "weights in mxfp4 is not modelled");
  EXPECT_REFUSED(predict(keywords(config("fp8", R"("expert_dtype": "fp4",)") + load)), "fp8 with fp4 experts");
  EXPECT_THAT(predict(keywords(config("awq") + load + "dtype=fp8")).warnings, ElementsAre(HasSubstr("is in awq")));
  EXPECT_THAT(predict(keywords("model=gpt-oss-20b" + load)).warnings, ElementsAre(HasSubstr("is in mxfp4")));

  Warnings of_training;
  EXPECT_FALSE(load_job(options_from(config("fp8") + " seq_len=8"), of_training).uses_fp8());
  load_job(options_from("model=gpt-oss-20b seq_len=8"), of_training);
  EXPECT_THAT(of_training.messages(), ElementsAre(HasSubstr("quantization_config is ignored")));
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

// AICB's generators add up the sections by these parts of their names, and give the sum to so many rows.
TEST_F(AicbInference, AiobFileGivesTheirRowsTheLayersWholeTime) {
  using Rows = std::vector<std::pair<std::string_view, double>>;
  for (const auto& [model, rows] :
       {std::pair("deepseek-v3 tp=8",
                  Rows{{"atten_norm", 0}, {"atten", 61}, {"mlp", 61}, {"moe_norm", 0}, {"moe_route", 0}, {"moe", 58}}),
        {"qwen3-next-80b-a3b pp=2",
         {{"atten_norm", 48}, {"gdn", 36}, {"atten", 12}, {"moe_norm", 48}, {"moe_route", 48}, {"moe", 48}}}}) {
    for (const std::string phase : {"prefill", "decode"}) {
      SCOPED_TRACE(model + (" " + phase));
      const Workload workload = workload_of(served(fmt::format("model={} phase={} seq_len=512", model, phase)));
      const std::string text = written(workload, "aiob");
      EXPECT_THAT(text, testing::StartsWith("inference_term:" + phase + "\n"));
      double total_us = 0;
      for (const AiobTimes::Section& section : parse_aiob_times(text, "out").sections) {
        const auto row =
            std::ranges::find_if(rows, [&](const auto& each) { return contains(section.name, each.first); });
        ASSERT_NE(row, rows.end()) << section.name;
        total_us += row->second * section.mean_us;
      }
      double layers_ns = 0;
      const std::string vidur = written(workload, "vidur");
      for (const std::string_view line : split(trim(text_after(vidur, "\n")), '\n'))
        layers_ns += std::stod(std::string(split(line, '\t').at(2)));
      EXPECT_NEAR(total_us * 1e3 / layers_ns, 1, 1e-4);
    }
  }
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
