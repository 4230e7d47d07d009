#include "inputs/hugging_face.hpp"

#include <fmt/core.h>

#include <fstream>

#include "inputs/job_source.hpp"
#include "io/json.hpp"
#include "modules/counts.hpp"
#include "modules/parameters.hpp"
#include "modules/transformers.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Model model_of(std::string_view json, Warnings& warnings) {
  return read_hugging_face_config(parse_json(json, "config.json"), "config.json", warnings);
}

Model model_of(std::string_view json) {
  Warnings warnings;
  return model_of(json, warnings);
}

/// The model of that model_type, with `keys` as members of its config.
Model family_model(std::string_view type, std::string_view keys = "") {
  return model_of(fmt::format(R"({{"model_type": "{}"{}{}}})", type, keys.empty() ? "" : ", ", keys));
}

std::vector<std::string> warnings_of(std::string_view json) {
  Warnings warnings;
  model_of(json, warnings);
  return warnings.messages();
}

std::vector<Count> windows_of(const Model& model) {
  std::vector<Count> windows;
  windows.reserve(model.decoder.layers.size());
  for (Count layer = 0; layer < model.layers(); ++layer) {
    windows.push_back(std::get<AttentionBlock>(model.decoder[layer].front().body).sliding_window);
  }
  return windows;
}

// Each line has a config, and of the language model that Transformers 5.17 builds from it the parameters. Some have
// the elements of its buffers, and the sizes of its parameters in the order of registration.
TEST(HuggingFace, BuildsWhatTransformersBuilds) {
  std::ifstream file("data/hugging_face.jsonl");
  ASSERT_TRUE(file);
  for (std::string line; std::getline(file, line);) {
    const Value built = parse_json(line, "hugging_face.jsonl");
    const std::string config = to_json(built.at("config"), -1);
    SCOPED_TRACE(config);
    const Model model = model_of(config);
    EXPECT_EQ(parameter_count(model), built.at("parameters").as_count());
    EXPECT_TRUE(same_architecture(make_model({}, model), model));
    if (built.find("sizes") == nullptr) continue;

    const ModuleTree tree = transformers_modules(model, {});
    Value sizes;
    for (const NamedParameter& parameter : named_parameters(tree)) sizes.push_back(parameter.elems);
    EXPECT_EQ(to_json(sizes, -1), to_json(built.at("sizes"), -1));
    if (built.find("buffers") == nullptr) continue;
    Count buffers = 0;
    tree.for_each_layer([&](std::uint16_t type) {
      for_each_module(tree.types[type].root, [&](const Module& module) { buffers += module.buffer_elems; });
    });
    EXPECT_EQ(buffers, built.at("buffers").as_count());
  }
}

TEST(HuggingFace, ReadsFamiliesWhoseCodeComesWithTheModel) {
  const std::string sizes = R"("num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 80,
      "num_attention_heads": 4, "num_key_value_heads": 4, "vocab_size": 100, "tie_word_embeddings": false)";
  const Count llama = parameter_count(family_model("llama", sizes));
  for (const std::string_view type : {"baichuan", "exaone", "internlm2", "internlm3", "minicpm"}) {
    EXPECT_EQ(parameter_count(family_model(type, sizes + R"(, "bias": false, "max_position_embeddings": 8)")), llama)
        << type;
  }
  EXPECT_EQ(parameter_count(family_model("internlm2", sizes)), llama + Count{2} * 4 * 64);
  EXPECT_TRUE(same_architecture(family_model("mimo", sizes), family_model("qwen2", sizes)));
  EXPECT_TRUE(same_architecture(family_model("kimi_k2"), family_model("deepseek_v3")));
  EXPECT_REFUSED(family_model("internlm2"), "config.json: intermediate_size is missing");
}

TEST(HuggingFace, PresetsAreTheModelsThatClassesDefaultTo) {
  const std::vector<std::pair<std::string_view, std::string_view>> pairs{
      {"deepseek_v3", "deepseek-v3"}, {"deepseek_v32", "deepseek-v3.2"}, {"glm_moe_dsa", "glm-5"},
      {"gpt_oss", "gpt-oss-120b"},    {"llama4_text", "llama-4-scout"},  {"qwen3_next", "qwen3-next-80b-a3b"}};
  for (const auto& [type, preset] : pairs) {
    EXPECT_TRUE(same_architecture(family_model(type), find_model_preset(preset).value())) << preset;
  }
  EXPECT_TRUE(same_architecture(family_model("qwen3_5_moe", R"("mamba_ssm_dtype": "float32")"),
                                find_model_preset("qwen3.5-35b-a3b").value()));
}

TEST(HuggingFace, PresetsHaveTheParametersOfTheirPublishedConfigs) {
  const std::vector<std::pair<std::string_view, Count>> built{
      {"deepseek-v4-flash", 284'332'230'231}, {"gemma-4-26b-a4b", 25'233'141'760},
      {"gemma-4-31b", 30'697'345'280},        {"glm-4.5-air", 106'852'245'504},
      {"gpt-oss-20b", 20'914'757'184},        {"kimi-k2", 1'026'408'209'408},
      {"llama-4-maverick", 400'711'848'960},  {"minimax-m2", 228'689'748'992},
      {"nemotron-3-nano", 31'577'937'344},    {"nemotron-3-super", 120'668'687'360},
      {"nemotron-h-56b", 56'324'350'464},     {"olmo-2-7b", 7'298'617'344},
      {"qwen3.5-27b", 26'895'998'464},        {"qwen3.5-397b-a17b", 396'346'350'336}};
  for (const auto& [preset, parameters] : built) {
    EXPECT_EQ(parameter_count(find_model_preset(preset).value()), parameters) << preset;
  }
}

TEST(HuggingFace, NullDerivesOrTurnsOff) {
  const Model model =
      family_model("mistral", R"("num_key_value_heads": null, "head_dim": null, "sliding_window": null)");
  EXPECT_EQ(*model.find<AttentionBlock>(),
            (AttentionBlock{.heads = 32, .kv_heads = 32, .head_dim = 128, .rotary_dim = 128}));
  EXPECT_EQ(family_model("deepseek_v3", R"("q_lora_rank": null)").find<LatentAttentionBlock>()->q_lora_rank, 0);
}

TEST(HuggingFace, AttentionBiasLeavesTheMlpAlone) {
  const Model model = model_of(R"({"architectures": ["LlamaForCausalLM"], "attention_bias": true})");
  EXPECT_TRUE(model.find<AttentionBlock>()->qkv_bias && model.find<AttentionBlock>()->bias);
  EXPECT_FALSE(model.find<MlpBlock>()->bias);
}

TEST(HuggingFace, RegularLayersStayInTheShorthand) {
  const std::string qwen = R"("num_hidden_layers": 3, "sliding_window": 8, "max_window_layers": 2)";
  EXPECT_THAT(windows_of(family_model("qwen2", qwen)), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows_of(family_model("qwen2", qwen + R"(, "use_sliding_window": true)")), ElementsAre(0, 0, 8));
  const Model gemma = family_model("gemma3_text", R"("num_hidden_layers": 4, "layer_types":
      ["sliding_attention", "sliding_attention", "full_attention", "sliding_attention"])");
  EXPECT_EQ(gemma.options.text("full_attention_period"), "3");
  EXPECT_FALSE(gemma.options.has("layer_types"));
  const Model moe = family_model("qwen3_moe", R"("mlp_only_layers": [1, 0])");
  EXPECT_EQ(moe.options.text("dense_layers"), "2");
  EXPECT_FALSE(make_model({{"layers", "4"}, {"experts", "0"}}, moe).has_experts());
  EXPECT_EQ(family_model("deepseek_v3", R"("moe_layer_freq": 2)").options.text("expert_shift"), "1");
}

TEST(HuggingFace, IrregularLayersAreListed) {
  const Model gemma = family_model("gemma2", R"("num_hidden_layers": 3, "layer_types":
      ["sliding_attention", "full_attention", "full_attention"])");
  EXPECT_EQ(gemma.options.text("layer_pattern"), "sliding full*2");
  EXPECT_THAT(windows_of(make_model({{"sliding_window", "16"}}, gemma)), ElementsAre(16, 0, 0));
  EXPECT_THAT(windows_of(family_model("qwen2_moe", R"("num_hidden_layers": 4, "use_sliding_window": true,
      "max_window_layers": 2)")),
              ElementsAre(4096, 0, 0, 0));
  const Model qwen = family_model("qwen2_moe", R"("mlp_only_layers": [0, 5])");
  EXPECT_EQ(qwen.options.text("layer_pattern"), "dense moe*4 dense moe*18");
  EXPECT_EQ(make_model({{"experts", "8"}}, qwen).find<ExpertsBlock>()->experts, 8);
  EXPECT_EQ(family_model("deepseek_v3", R"("num_hidden_layers": 3, "moe_layer_freq": [1, 1, 0])")
                .options.text("layer_pattern"),
            "moe*2 dense");
}

TEST(HuggingFace, MultiTokenPredictionIsLeftToItsFlag) {
  Warnings warnings;
  const Model model = model_of(R"({"model_type": "nemotron_h", "hybrid_override_pattern": "M*M",
      "num_nextn_predict_layers": 1})",
                               warnings);
  EXPECT_EQ(model.mtp.depth, 0);
  EXPECT_EQ(model.options.text("mtp_pattern"), "full moe");
  EXPECT_EQ(make_model({{"mtp_layers", "1"}}, model).mtp.stack.size(), 2);
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("--mtp-layers N adds it")));
}

TEST(HuggingFace, WarnsOfWhatIsNotCounted) {
  EXPECT_THAT(warnings_of(R"({"model_type": "llava", "tie_word_embeddings": true, "vision_config": {},
      "text_config": {"model_type": "llama"}})"),
              ElementsAre(HasSubstr("vision_config")));
  EXPECT_THAT(warnings_of(R"({"model_type": "mistral3", "text_config": {"tie_word_embeddings": false}})"),
              ElementsAre(HasSubstr("--no-tied-embeddings"), HasSubstr("only the language model")));
  EXPECT_THAT(warnings_of(R"({"model_type": "granite", "logits_scaling": 8, "residual_multiplier": 1.0})"),
              ElementsAre(HasSubstr("logits_scaling")));
}

TEST(HuggingFace, RefusesByName) {
  EXPECT_REFUSED(model_of(R"({"model_type": "mamba", "architectures": ["LlamaForCausalLM"]})"), "architecture mamba");
  EXPECT_REFUSED(family_model("llava", R"("text_config": {"model_type": "t5"})"), "architecture t5");
  EXPECT_REFUSED(model_of(R"({"hidden_size": 64})"), "not a Hugging Face config");
  EXPECT_REFUSED(family_model("nemotron-nas"), "block_configs");
  EXPECT_REFUSED(family_model("gemma4_text", R"("num_kv_shared_layers": 30)"), "num_kv_shared_layers 30");
  EXPECT_REFUSED(family_model("llama", R"("per_layer_config": {"1": {"head_dim": 8}})"), "per_layer_config");
  EXPECT_REFUSED(family_model("phi", R"("qk_layernorm": true)"), "qk_layernorm true");
  EXPECT_REFUSED(family_model("nemotron_h", R"("mlp_bias": true)"), "mlp_bias true");
}

TEST(HuggingFace, BadValuesNameTheirKey) {
  EXPECT_REFUSED(family_model("llama", R"("hidden_size": -1)"), "config.json: hidden_size -1");
  EXPECT_REFUSED(family_model("llama", R"("num_hidden_layers": null)"), "num_hidden_layers null");
  EXPECT_REFUSED(family_model("gemma2", R"("layer_types": ["linear_attention"])"), "layer 0 is linear_attention");
  EXPECT_REFUSED(family_model("gpt_oss", R"("layer_types": ["full_attention"])"), "lists 1 layers of 36");
  EXPECT_REFUSED(family_model("gpt_oss", R"("num_experts_per_tok": 129)"), "num_experts_per_tok 129");
  EXPECT_REFUSED(family_model("qwen3_next", R"("full_attention_interval": 0)"), "full_attention_interval 0");
  EXPECT_REFUSED(family_model("nemotron_h", R"("hybrid_override_pattern": "MX")"), "layer 1 is X");
  EXPECT_REFUSED(family_model("mamba2", R"("num_heads": 8)"), "num_heads 8");
  EXPECT_REFUSED(family_model("deepseek_v2"), "num_experts_per_tok is missing");
}

TEST(LoadModel, TakesAPresetAFileOrAFolder) {
  const Scratch scratch;
  const std::string folder = scratch.path();
  Warnings warnings;
  EXPECT_REFUSED(load_model({{"model", folder}}, warnings), "has no config.json");
  const std::string file = scratch.file("config.json", R"({"model_type": "gpt2", "n_layer": 3})");
  EXPECT_EQ(load_model({{"model", folder}}, warnings).layers(), 3);
  EXPECT_EQ(load_model({{"model", file}, {"layers", "5"}}, warnings).layers(), 5);

  EXPECT_EQ(load_model({{"model", "llama-3-8b"}}, warnings).vocab, 128256);
  EXPECT_REFUSED(load_model({{"model", "lama-3-8b"}}, warnings), "did you mean llama-3-8b?");
  EXPECT_TRUE(warnings.messages().empty());
  load_model({{"layers", "2"}, {"hidden", "64"}, {"heads", "2"}, {"ffn", "128"}}, warnings);
  EXPECT_THAT(warnings.messages(), ::testing::ElementsAre(HasSubstr("--vocab is not given")));
}

}  // namespace
}  // namespace tutti
