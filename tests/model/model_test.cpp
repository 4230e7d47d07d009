#include "model/model.hpp"

#include "model/tensors.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

Model preset(std::string_view name) { return find_model_preset(name).value(); }

std::vector<std::string_view> names_of(const std::vector<Tensor>& tensors) {
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  for (const Tensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

Options small_shape(const Options& changes = {}) {
  Options options = changes;
  options.fill_from({{"layers", "4"}, {"hidden", "96"}, {"heads", "8"}, {"ffn", "176"}, {"vocab", "1000"}});
  return options;
}

TEST(Presets, HaveThePublishedParameterCounts) {
  const std::vector<std::pair<std::string_view, Count>> published{{"llama-2-7b", 6'738'415'616},
                                                                  {"llama-2-13b", 13'015'864'320},
                                                                  {"llama-2-70b", 68'976'648'192},
                                                                  {"llama-3-8b", 8'030'261'248},
                                                                  {"llama-3-70b", 70'553'706'496},
                                                                  {"llama-3.1-405b", 405'853'388'800},
                                                                  {"llama-3.2-1b", 1'235'814'400},
                                                                  {"llama-3.2-3b", 3'212'749'824},
                                                                  {"mistral-7b", 7'241'732'096},
                                                                  {"mixtral-8x7b", 46'702'792'704},
                                                                  {"mixtral-8x22b", 140'620'634'112},
                                                                  {"qwen2.5-7b", 7'615'616'512},
                                                                  {"qwen2.5-32b", 32'763'876'352},
                                                                  {"qwen2.5-72b", 72'706'203'648},
                                                                  {"qwen3-8b", 8'190'735'360},
                                                                  {"qwen3-32b", 32'762'123'264},
                                                                  {"qwen3-30b-a3b", 30'532'122'624},
                                                                  {"qwen3-235b-a22b", 235'093'634'560},
                                                                  {"gemma-2-9b", 9'241'705'984},
                                                                  {"gemma-2-27b", 27'227'128'320},
                                                                  {"gemma-3-12b", 11'766'034'176},
                                                                  {"gemma-3-27b", 27'009'346'304},
                                                                  {"gpt2", 124'439'808},
                                                                  {"gpt2-xl", 1'557'611'200},
                                                                  {"deepseek-v2-lite", 15'706'484'224},
                                                                  {"deepseek-v3", 671'026'404'352}};
  for (const auto& [name, parameters] : published) EXPECT_EQ(parameter_count(preset(name)), parameters) << name;
  EXPECT_EQ(active_parameter_count(preset("mixtral-8x7b")), 12'879'925'248);
}

TEST(Presets, AreFoundInAnySpelling) {
  EXPECT_EQ(preset("Llama3_8B").name, "llama-3-8b");
  EXPECT_FALSE(find_model_preset("llama-3-9b"));
}

TEST(Presets, AreMadeAgainFromTheirOptions) {
  for (const std::string_view name : model_preset_names()) {
    Model again = make_model(options_of(preset(name)));
    again.name = name;
    EXPECT_TRUE(again == preset(name)) << name;
  }
}

TEST(Model, CountsWhatItsTensorsHold) {
  for (const char* dense : {"0", "1", "3", "7", "9"}) {
    for (const char* period : {"1", "2", "3", "8"}) {
      const Model model = make_model(small_shape(
          {{"layers", "7"}, {"experts", "4"}, {"top_k", "2"}, {"dense_layers", dense}, {"expert_period", period}}));
      Count sum = 0;
      for (const Tensor& tensor : input_tensors(model)) sum += tensor.elems();
      for (const Tensor& tensor : output_tensors(model)) sum += tensor.elems();
      for (Count layer = 0; layer < model.layers; ++layer) {
        for (const Tensor& tensor : layer_tensors(model, layer)) sum += tensor.elems();
      }
      EXPECT_EQ(parameter_count(model), sum) << dense << " dense, period " << period;
    }
  }
}

TEST(Model, ListsTensorsAsTransformersRegistersThem) {
  EXPECT_THAT(names_of(layer_tensors(preset("llama-3-8b"), 0)),
              ElementsAre("self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight",
                          "self_attn.o_proj.weight", "mlp.gate_proj.weight", "mlp.up_proj.weight",
                          "mlp.down_proj.weight", "input_layernorm.weight", "post_attention_layernorm.weight"));
  const std::vector<Tensor> gpt2 = layer_tensors(preset("gpt2"), 0);
  EXPECT_THAT(names_of(gpt2), ElementsAre("ln_1.weight", "ln_1.bias", "attn.c_attn.weight", "attn.c_attn.bias",
                                          "attn.c_proj.weight", "attn.c_proj.bias", "ln_2.weight", "ln_2.bias",
                                          "mlp.c_fc.weight", "mlp.c_fc.bias", "mlp.c_proj.weight", "mlp.c_proj.bias"));
  EXPECT_EQ(gpt2[2].rows, 768);
  EXPECT_EQ(gpt2[2].columns, 3 * 768);
  EXPECT_EQ(gpt2[2].sharding, Sharding::columns);
  EXPECT_EQ(buffer_elems(preset("gpt2")), 0);
  EXPECT_EQ(buffer_elems(preset("deepseek-v3")), 64 + 58 * 256);
}

TEST(Model, FlopsOfGpt3AreTheClosedForm) {
  // Narayanan et al., 2021, without recomputation and with the causal half of attention.
  const double hidden = 12288;
  const double expected = 96 * (72 * hidden * hidden + 6 * 2048 * hidden) + 6 * 50257 * hidden;
  EXPECT_DOUBLE_EQ(training_flops_per_token(preset("gpt3-175b"), 2048), expected);
}

TEST(Model, WindowsAlternate) {
  const Model gemma = preset("gemma-3-27b");
  EXPECT_EQ(attention_window(gemma, 4), 1024);
  EXPECT_EQ(attention_window(gemma, 5), 0);
  EXPECT_NE(layer_kind(gemma, 4), layer_kind(gemma, 5));
  EXPECT_DOUBLE_EQ(visible_share(1024, 1024), 0.5);
  EXPECT_DOUBLE_EQ(visible_share(1024, 4096), 7.0 / 32);
}

TEST(ShapeOptions, DefaultToALlama) {
  Model model = make_model({{"layers", "32"}, {"hidden", "4096"}, {"heads", "32"}, {"experts", "0"}, {"top_k", "0"}});
  model.name = "llama-2-7b";
  EXPECT_TRUE(model == preset("llama-2-7b"));
}

TEST(ShapeOptions, ChangeAPresetAndWhatItDerived) {
  const Model wide = make_model({{"hidden", "8192"}, {"heads", "128"}}, preset("llama-2-7b"));
  EXPECT_EQ(wide.kv_heads, 128);
  EXPECT_EQ(wide.head_dim, 64);
  EXPECT_EQ(wide.name, "llama-2-7b (modified)");
  EXPECT_EQ(make_model({{"hidden", "8192"}}, preset("qwen3-32b")).head_dim, 128);
  EXPECT_EQ(make_model({{"experts", "0"}}, preset("deepseek-v3")).shared_expert_ffn, 0);
}

TEST(ShapeOptions, FfnIsOneExpertsWidthUnlessDenseLayersUseIt) {
  EXPECT_EQ(make_model(small_shape({{"experts", "8"}, {"top_k", "2"}})).expert_ffn, 176);
  EXPECT_EQ(make_model({{"ffn", "512"}}, preset("qwen3-30b-a3b")).expert_ffn, 512);
  EXPECT_EQ(make_model({{"ffn", "512"}}, preset("deepseek-v3")).expert_ffn, 2048);
}

TEST(ShapeOptions, AreRefusedWithTheNumbers) {
  EXPECT_REFUSED(make_model({}), "no model");
  EXPECT_REFUSED(make_model({{"layers", "2"}, {"heads", "2"}}), "--hidden: is needed");
  EXPECT_REFUSED(make_model(small_shape({{"heads", "7"}})), "use 6 or 8 heads");
  EXPECT_REFUSED(make_model(small_shape({{"kv_heads", "3"}})), "use 2 or 4 key/value heads");
  EXPECT_REFUSED(make_model(small_shape({{"layers", "0"}})), "--layers 0: must be at least 1");
  EXPECT_REFUSED(make_model(small_shape({{"top_k", "2"}})), "--top-k 2: needs --experts");
  EXPECT_REFUSED(make_model(small_shape({{"experts", "0"}, {"top_k", "2"}})), "--top-k 2: needs --experts");
  EXPECT_REFUSED(make_model(small_shape({{"experts", "4"}})), "--top-k");
  EXPECT_REFUSED(make_model(small_shape({{"experts", "4"}, {"top_k", "5"}})), "all 4 experts, not to 5");
  EXPECT_REFUSED(make_model(small_shape({{"rope_dim", "4"}})), "needs --kv-lora-rank");
  EXPECT_REFUSED(make_model({{"qk_norm", "true"}}, preset("deepseek-v3")), "--qk-norm");
  EXPECT_REFUSED(make_model(small_shape({{"hidden", "256Mi"}, {"ffn", "256Mi"}, {"layers", "60000"}})), "overflow");
}

}  // namespace
}  // namespace tutti
