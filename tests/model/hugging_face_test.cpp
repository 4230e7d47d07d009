#include "formats/hugging_face.hpp"

#include "formats/job_source.hpp"
#include "formats/json.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

Model model_of(std::string_view json, Warnings& warnings) {
  return read_hugging_face_config(parse_json(json, "config.json"), "config.json", warnings);
}

Model model_of(std::string_view json) {
  Warnings warnings;
  return model_of(json, warnings);
}

TEST(HuggingFace, KeysLeftOutTakeTransformersDefaults) {
  // The parameters of the causal language model that Transformers 5 builds from each configuration class.
  const std::vector<std::pair<std::string, Count>> built{
      {"llama", 6'738'415'616},        {"mistral", 7'241'732'096},    {"mixtral", 46'702'792'704},
      {"qwen2", 12'049'846'272},       {"qwen2_moe", 14'315'784'192}, {"qwen3", 12'049'461'248},
      {"qwen3_moe", 15'350'731'776},   {"gemma", 8'537'680'896},      {"gemma2", 2'614'341'888},
      {"gemma3_text", 2'628'658'432},  {"phi3", 3'821'079'552},       {"gpt2", 124'439'808},
      {"deepseek_v3", 671'026'404'352}};
  for (const auto& [type, parameters] : built) {
    EXPECT_EQ(parameter_count(model_of(R"({"model_type": ")" + type + R"("})")), parameters) << type;
  }
}

TEST(HuggingFace, NullDerivesOrTurnsOff) {
  const Model model =
      model_of(R"({"model_type": "mistral", "num_key_value_heads": null, "head_dim": null, "sliding_window": null})");
  EXPECT_EQ(model.kv_heads, 32);
  EXPECT_EQ(model.head_dim, 128);
  EXPECT_EQ(model.sliding_window, 0);
  EXPECT_EQ(model_of(R"({"model_type": "deepseek_v3", "q_lora_rank": null})").q_lora_rank, 0);
}

TEST(HuggingFace, AttentionBiasLeavesTheMlpAlone) {
  const Model model = model_of(R"({"architectures": ["LlamaForCausalLM"], "attention_bias": true})");
  EXPECT_TRUE(model.qkv_bias && model.bias);
  EXPECT_FALSE(model.mlp_bias);
}

TEST(HuggingFace, ReadsWindows) {
  EXPECT_EQ(model_of(R"({"model_type": "qwen2", "sliding_window": 512})").sliding_window, 0);
  const Model qwen = model_of(R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 3})");
  EXPECT_EQ(attention_window(qwen, 2), 0);
  EXPECT_EQ(attention_window(qwen, 3), 4096);
  const Model gemma = model_of(R"({"model_type": "gemma3_text", "num_hidden_layers": 4, "layer_types":
      ["sliding_attention", "sliding_attention", "full_attention", "sliding_attention"]})");
  EXPECT_EQ(gemma.full_attention_period, 3);
}

TEST(HuggingFace, ReadsTheNestedLanguageModelAndWarnsOfTheRest) {
  Warnings warnings;
  const Model model = model_of(R"({"model_type": "llava", "tie_word_embeddings": true, "vision_config": {},
      "quantization_config": {"bits": 4}, "text_config": {"model_type": "llama", "num_hidden_layers": 2}})",
                               warnings);
  EXPECT_EQ(model.layers, 2);
  EXPECT_TRUE(model.tied_embeddings);
  EXPECT_THAT(warnings.messages(),
              ::testing::ElementsAre(HasSubstr("quantization_config"), HasSubstr("vision_config")));
}

TEST(HuggingFace, RefusesByName) {
  EXPECT_REFUSED(model_of(R"({"model_type": "mamba", "architectures": ["LlamaForCausalLM"]})"), "architecture mamba");
  EXPECT_REFUSED(model_of(R"({"model_type": "llava", "text_config": {"model_type": "t5"}})"), "architecture t5");
  EXPECT_REFUSED(model_of(R"({"model_type": "qwen2_moe", "use_sliding_window": true, "max_window_layers": 21})"),
                 "max_window_layers 21");
  EXPECT_REFUSED(model_of(R"({"hidden_size": 64})"), "not a Hugging Face config");
  EXPECT_REFUSED(model_of(R"({"model_type": "llama", "hidden_size": -1})"), "config.json: hidden_size -1");
  EXPECT_REFUSED(model_of(R"({"model_type": "llama", "num_hidden_layers": null})"), "num_hidden_layers null");
  EXPECT_REFUSED(model_of(R"({"model_type": "qwen2_moe", "mlp_only_layers": [0, 5]})"), "mlp_only_layers");
  EXPECT_REFUSED(model_of(R"({"model_type": "gemma2", "num_hidden_layers": 1, "layer_types": ["linear_attention"]})"),
                 "linear_attention");
  EXPECT_REFUSED(model_of(R"({"model_type": "gemma2", "num_hidden_layers": 3, "layer_types":
      ["sliding_attention", "full_attention", "full_attention"]})"),
                 "layer 2 breaks the pattern");
}

TEST(LoadModel, TakesAPresetAFileOrAFolder) {
  const Scratch scratch;
  const std::string folder = scratch.path();
  Warnings warnings;
  EXPECT_REFUSED(load_model({{"model", folder}}, warnings), "has no config.json");
  const std::string file = scratch.file("config.json", R"({"model_type": "gpt2", "n_layer": 3})");
  EXPECT_EQ(load_model({{"model", folder}}, warnings).layers, 3);
  EXPECT_EQ(load_model({{"model", file}, {"layers", "5"}}, warnings).layers, 5);

  EXPECT_EQ(load_model({{"model", "llama-3-8b"}}, warnings).vocab, 128256);
  EXPECT_REFUSED(load_model({{"model", "lama-3-8b"}}, warnings), "did you mean llama-3-8b?");
  EXPECT_TRUE(warnings.messages().empty());
  load_model({{"layers", "2"}, {"hidden", "64"}, {"heads", "2"}, {"ffn", "128"}}, warnings);
  EXPECT_THAT(warnings.messages(), ::testing::ElementsAre(HasSubstr("--vocab is not given")));
}

}  // namespace
}  // namespace tutti
