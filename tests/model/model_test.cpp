#include "model/model.hpp"

#include "base/text.hpp"
#include "model/description.hpp"
#include "model/shape.hpp"
#include "modules/counts.hpp"
#include "modules/parameters.hpp"
#include "modules/transformers.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

Model preset(std::string_view name) { return find_model_preset(name).value(); }

std::vector<std::string> names_in_first_layer(const Model& model) {
  std::vector<std::string> names;
  for (const NamedParameter& parameter : named_parameters(transformers_modules(model, {}))) {
    if (parameter.name.starts_with("layers.0.")) names.emplace_back(text_after(parameter.name, "layers.0."));
  }
  return names;
}

Shape shape_of(const Model& model) { return read_shape({}, model.options); }

Model listed(std::string_view types, Options more = {}) {
  more.fill_from({{"hidden", "16"}, {"vocab", "10"}, {"layer_types", types}});
  return make_model(more);
}

/// The first letter of each layer's last block.
std::string initials(const Model& model) {
  std::string letters;
  for (Count layer = 0; layer < model.layers(); ++layer) letters += kind_of(model.decoder[layer].back().body).front();
  return letters;
}

/// The layers that a pattern of the types a, b and c gives.
std::string expanded(std::string_view pattern, Count layers = 0) {
  const std::vector<LayerType> types = parse_layer_types("a: mlp; b: mlp; c: mlp", "types");
  std::string letters;
  for (const std::uint16_t type : parse_layer_pattern(pattern, types, "pattern", layers)) letters += types[type].name;
  return letters;
}

std::string spelled(std::string_view letters) {
  std::vector<std::string> names;
  for (const char letter : letters) names.emplace_back(1, letter);
  return spell_layer_pattern(names);
}

/// Of one block of width 16, without its input norm.
ModelCounts block_counts(const std::string& block, Count seq_len = 1) {
  const ModelCounts one = count_model(listed("a: " + block, {{"layers", "1"}}), seq_len);
  const ModelCounts two = count_model(listed("a: " + block, {{"layers", "2"}}), seq_len);
  return {two.parameters - one.parameters - 16, two.active_parameters - one.active_parameters - 16,
          two.flops_per_token - one.flops_per_token};
}

Options small_shape(const Options& changes = {}) {
  Options options = changes;
  options.fill_from({{"layers", "4"}, {"hidden", "96"}, {"heads", "8"}, {"ffn", "176"}, {"vocab", "1000"}});
  return options;
}

TEST(Presets, HaveThePublishedParameterCounts) {
  const std::vector<std::pair<std::string_view, Count>> published{
      {"llama-2-7b", 6'738'415'616},        {"llama-2-13b", 13'015'864'320},      {"llama-2-70b", 68'976'648'192},
      {"llama-3-8b", 8'030'261'248},        {"llama-3-70b", 70'553'706'496},      {"llama-3.1-405b", 405'853'388'800},
      {"llama-3.2-1b", 1'235'814'400},      {"llama-3.2-3b", 3'212'749'824},      {"tinyllama-1.1b", 1'100'048'384},
      {"mistral-7b", 7'241'732'096},        {"mistral-7b-v0.3", 7'248'023'552},   {"qwen2.5-0.5b", 494'032'768},
      {"qwen2.5-1.5b", 1'543'714'304},      {"qwen2.5-3b", 3'085'938'688},        {"qwen2.5-14b", 14'770'033'664},
      {"qwen3-0.6b", 596'049'920},          {"qwen3-1.7b", 1'720'574'976},        {"qwen3-4b", 4'022'468'096},
      {"qwen3-14b", 14'768'307'200},        {"gemma-2-2b", 2'614'341'888},        {"gemma-3-1b", 999'885'952},
      {"gemma-3-4b", 3'880'263'168},        {"mixtral-8x7b", 46'702'792'704},     {"mixtral-8x22b", 140'620'634'112},
      {"qwen2.5-7b", 7'615'616'512},        {"qwen2.5-32b", 32'763'876'352},      {"qwen2.5-72b", 72'706'203'648},
      {"qwen3-8b", 8'190'735'360},          {"qwen3-32b", 32'762'123'264},        {"qwen3-30b-a3b", 30'532'122'624},
      {"qwen3-235b-a22b", 235'093'634'560}, {"gemma-2-9b", 9'241'705'984},        {"gemma-2-27b", 27'227'128'320},
      {"gemma-3-12b", 11'766'034'176},      {"gemma-3-27b", 27'009'346'304},      {"gpt2", 124'439'808},
      {"gpt2-xl", 1'557'611'200},           {"deepseek-v2-lite", 15'706'484'224}, {"deepseek-v3", 671'026'404'352}};
  for (const auto& [name, parameters] : published) EXPECT_EQ(parameter_count(preset(name)), parameters) << name;
  EXPECT_EQ(count_model(preset("mixtral-8x7b")).active_parameters, 12'879'925'248);
}

TEST(Presets, AreFoundInAnySpelling) {
  EXPECT_EQ(preset("Llama3_8B").name, "llama-3-8b");
  EXPECT_FALSE(find_model_preset("llama-3-9b"));
}

TEST(Presets, AreMadeAgainFromTheirOptions) {
  for (const std::string_view name : model_preset_names()) {
    EXPECT_TRUE(same_architecture(make_model(preset(name).options), preset(name))) << name;
  }
}

TEST(Model, CountsWhatItsTensorsHold) {
  for (const char* dense : {"0", "1", "3", "7", "9"}) {
    for (const char* period : {"1", "2", "3", "8"}) {
      const Model model = make_model(small_shape(
          {{"layers", "7"}, {"experts", "4"}, {"top_k", "2"}, {"dense_layers", dense}, {"expert_period", period}}));
      Count sum = 0;
      for (const NamedParameter& parameter : named_parameters(transformers_modules(model, {}))) sum += parameter.elems;
      EXPECT_EQ(parameter_count(model), sum) << dense << " dense, period " << period;
    }
  }
}

TEST(Model, ListsTensorsAsTransformersRegistersThem) {
  EXPECT_THAT(names_in_first_layer(preset("llama-3-8b")),
              ElementsAre("self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight",
                          "self_attn.o_proj.weight", "mlp.gate_proj.weight", "mlp.up_proj.weight",
                          "mlp.down_proj.weight", "input_layernorm.weight", "post_attention_layernorm.weight"));
  EXPECT_THAT(names_in_first_layer(preset("gpt2")),
              ElementsAre("ln_1.weight", "ln_1.bias", "attn.c_attn.weight", "attn.c_attn.bias", "attn.c_proj.weight",
                          "attn.c_proj.bias", "ln_2.weight", "ln_2.bias", "mlp.c_fc.weight", "mlp.c_fc.bias",
                          "mlp.c_proj.weight", "mlp.c_proj.bias"));
}

TEST(Model, FlopsOfGpt3AreTheClosedForm) {
  // Narayanan et al., 2021, without recomputation and with the causal half of attention.
  const double hidden = 12288;
  const double expected = 96 * (72 * hidden * hidden + 6 * 2048 * hidden) + 6 * 50257 * hidden;
  EXPECT_DOUBLE_EQ(count_model(preset("gpt3-175b"), 2048).flops_per_token, expected);
}

TEST(Model, WindowsAlternate) {
  const Model gemma = preset("gemma-3-27b");
  EXPECT_EQ(std::get<AttentionBlock>(gemma.decoder[4].front().body).sliding_window, 1024);
  EXPECT_EQ(std::get<AttentionBlock>(gemma.decoder[5].front().body).sliding_window, 0);
  EXPECT_EQ(gemma.decoder.types.size(), 2);
}

TEST(ShapeOptions, DefaultToALlama) {
  const Model model =
      make_model({{"layers", "32"}, {"hidden", "4096"}, {"heads", "32"}, {"experts", "0"}, {"top_k", "0"}});
  EXPECT_TRUE(same_architecture(model, preset("llama-2-7b")));
}

TEST(ShapeOptions, ChangeAPresetAndWhatItDerived) {
  const Model wide = make_model({{"hidden", "8192"}, {"heads", "128"}}, preset("llama-2-7b"));
  EXPECT_EQ(shape_of(wide).kv_heads, 128);
  EXPECT_EQ(shape_of(wide).head_dim, 64);
  EXPECT_EQ(wide.name, "llama-2-7b (modified)");
  EXPECT_EQ(shape_of(make_model({{"hidden", "8192"}}, preset("qwen3-32b"))).head_dim, 128);
  EXPECT_EQ(shape_of(make_model({{"experts", "0"}}, preset("deepseek-v3"))).shared_expert_ffn, 0);
}

TEST(ShapeOptions, FfnIsOneExpertsWidthUnlessDenseLayersUseIt) {
  EXPECT_EQ(make_model(small_shape({{"experts", "8"}, {"top_k", "2"}})).find<ExpertsBlock>()->expert_ffn, 176);
  EXPECT_EQ(make_model({{"ffn", "512"}}, preset("qwen3-30b-a3b")).find<ExpertsBlock>()->expert_ffn, 512);
  EXPECT_EQ(make_model({{"ffn", "512"}}, preset("deepseek-v3")).find<ExpertsBlock>()->expert_ffn, 2048);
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
  EXPECT_REFUSED(count_model(make_model(small_shape({{"hidden", "256Mi"}, {"ffn", "256Mi"}, {"layers", "60000"}}))),
                 "overflow");
}

TEST(LayerTypes, TakeTheShapeOptionsForKeysLeftOut) {
  const Model model =
      listed("a: attention kv-heads=1 + mlp; b: mlp ffn=8 output_norm=true", {{"heads", "4"}, {"ffn", "24"}});
  ASSERT_EQ(model.layers(), 2);
  EXPECT_TRUE(std::get<AttentionBlock>(model.decoder[0][0].body) ==
              (AttentionBlock{.heads = 4, .kv_heads = 1, .head_dim = 4, .rotary_dim = 4}));
  EXPECT_EQ(std::get<MlpBlock>(model.decoder[0][1].body).ffn, 24);
  EXPECT_EQ(std::get<MlpBlock>(model.decoder[1][0].body).ffn, 8);
  EXPECT_TRUE(model.decoder[1][0].output_norm);
}

TEST(LayerTypes, CanSayWhatTheShorthandDoes) {
  const Options experts = small_shape({{"experts", "4"}, {"top_k", "2"}});
  Options shorthand{{"dense_layers", "1"}};
  Options list{{"layer_types", "d: attention + mlp; e: attention + experts"}, {"layer_pattern", "d e*3"}};
  shorthand.fill_from(experts);
  list.fill_from(experts);
  EXPECT_TRUE(same_architecture(make_model(shorthand), make_model(list)));
}

TEST(LayerTypes, AreSpelledAsTheyAreRead) {
  EXPECT_EQ(spell_layer_types(parse_layer_types(" a :mlp  ffn=8+attention;b: mamba state-size=4; ", "")),
            "a: mlp ffn=8 + attention; b: mamba state_size=4");
}

TEST(LayerTypes, AreRefusedWithThePlaceAndTheRule) {
  EXPECT_REFUSED(listed("attention + mlp"), "--layer-types: 'attention + mlp' must be a name");
  EXPECT_REFUSED(listed(";"), "lists no type");
  EXPECT_REFUSED(listed("a: mlp; a: mlp"), "a is given twice");
  EXPECT_REFUSED(listed("a: mlp +"), "a lacks a block");
  EXPECT_REFUSED(listed("a: mlp attention"), "attention must be KEY=VALUE");
  EXPECT_REFUSED(listed("a: mlp ffn=1 ffn=2"), "ffn is given twice");
  EXPECT_REFUSED(listed("a: mamab"), "did you mean mamba?");
  EXPECT_REFUSED(listed("a: attention heads=2 sinsk=true"), "did you mean sinks?");
  EXPECT_REFUSED(listed("a: mlp ffn=-1"), "a: mlp ffn -1");
  EXPECT_REFUSED(listed("a: mamba"), "needs mamba_heads above 0");
  EXPECT_REFUSED(listed("a: mamba mamba_heads=6 groups=4"), "groups 4 does not divide mamba_heads 6");
  EXPECT_REFUSED(listed("a: experts experts=2 top_k=3"), "top_k 3 is above experts 2");
  EXPECT_REFUSED(listed("a: mlp", {{"experts", "4"}}), "--experts 4: no block");
  EXPECT_REFUSED(make_model(small_shape({{"layer_pattern", "a"}})), "needs --layer-types");
}

TEST(LayerPattern, HasCountsAndBrackets) {
  EXPECT_EQ(expanded("c (a*2 b)*2, c"), "caabaabc");
  EXPECT_EQ(expanded("((a b)*2 c)*2"), "ababcababc");
  for (const std::string_view text : {" ", "(a", "a)", "()", "*2", "a*", "a*0", "a*b", "a (*2)"}) {
    EXPECT_REFUSED(expanded(text), "must be names, with *N and brackets") << text;
  }
  EXPECT_REFUSED(expanded("a d"), "d is not among the layer types");
  EXPECT_REFUSED(expanded("((a*9999)*9999)*9999"), "more than 65536 layers");
}

TEST(LayerPattern, RepeatsOrGoesOnWithItsLastCount) {
  EXPECT_EQ(expanded("a*2 b", 7), "aabaaba");
  EXPECT_EQ(expanded("(a b*2)", 7), "abbabba");
  EXPECT_EQ(expanded("(a b)*2", 9), "ababababa");
  EXPECT_EQ(expanded("a b*3", 6), "abbbbb");
  EXPECT_EQ(expanded("a (b c)*2", 8), "abcbcbcb");
  EXPECT_EQ(expanded("a b*3", 2), "ab");
  EXPECT_REFUSED(expanded("a b*3", 8), "write '(a b*3)' to repeat all of it");
}

TEST(LayerPattern, KeepsLeadingDenseLayersInFrontOfADeeperModel) {
  EXPECT_EQ(initials(make_model({{"layers", "70"}}, preset("deepseek-v3.2"))), "mmm" + std::string(67, 'e'));
}

TEST(LayerPattern, IsSpelledSoThatItGivesTheSameLayers) {
  EXPECT_EQ(spelled("aabaabaa"), "a*2 b");
  EXPECT_EQ(spelled("abbabb"), "(a b*2)");
  EXPECT_EQ(spelled("aabbbbb"), "a*2 b*5");
  EXPECT_EQ(spelled("cababab"), "c (a b)*3");
  EXPECT_EQ(spelled("abcbacc"), "(a b c b a c*2)");
  for (unsigned bits = 2; bits < 1U << 11; ++bits) {
    std::string letters;
    for (unsigned rest = bits; rest > 1; rest /= 2) letters += rest % 2 == 1 ? 'a' : 'b';
    ASSERT_EQ(expanded(spelled(letters), std::ssize(letters)), letters);
  }
}

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): the sizes are small literals.
TEST(BlockCounts, OfAttention) {
  const std::string plain = "attention heads=4 kv_heads=2 head_dim=8 ";
  constexpr Count matrices = 16 * 32 + 2 * 16 * 16 + 32 * 16;
  EXPECT_EQ(block_counts(plain).parameters, matrices);
  EXPECT_EQ(block_counts(plain + "sinks=true").parameters, matrices + 4);
  EXPECT_EQ(block_counts(plain + "output_gate=true").parameters, matrices + 16 * 32);
  EXPECT_EQ(block_counts(plain + "keys_as_values=true").parameters, matrices - 16 * 16);
  EXPECT_EQ(block_counts(plain + "qk_norm=true").parameters, matrices + 2 * 8);
  EXPECT_EQ(block_counts(plain + "qk_norm_across_heads=true").parameters, matrices + 32 + 16);
  EXPECT_EQ(block_counts(plain + "qk_l2_norm=true value_norm=true").parameters, matrices);
  // Each key that a query sees costs a product with the key and one with the value, in each head.
  constexpr double for_a_key = 4 * (8 + 8);
  EXPECT_DOUBLE_EQ(block_counts(plain, 64).flops_per_token, 6 * (matrices + 32 * for_a_key));
  EXPECT_DOUBLE_EQ(block_counts(plain + "sliding_window=16", 64).flops_per_token, 6 * (matrices + 14 * for_a_key));
  EXPECT_DOUBLE_EQ(block_counts(plain + "attention_chunk=16", 64).flops_per_token, 6 * (matrices + 8 * for_a_key));
}

TEST(BlockCounts, OfLatentAttentionAndItsIndexer) {
  const std::string block =
      "latent_attention heads=2 head_dim=8 rope_dim=4 v_head_dim=6 q_lora_rank=12 kv_lora_rank=10 ";
  constexpr Count queries = 16 * 12 + 12 + 12 * 2 * (8 + 4);
  constexpr Count keys_and_values = 16 * (10 + 4) + 10 + 10 * 2 * (8 + 6);
  constexpr Count all = queries + keys_and_values + 2 * 6 * 16;
  EXPECT_EQ(block_counts(block).parameters, all);
  EXPECT_EQ(block_counts(block + "index_top_k=4").parameters, all);
  // Queries from their latent, one key with a layer norm, and a weight for each head.
  EXPECT_EQ(block_counts(block + "index_top_k=4 index_heads=3 index_head_dim=8").parameters,
            all + 12 * 3 * 8 + 16 * 8 + 2 * 8 + 16 * 3);
}

TEST(BlockCounts, OfCompressedAttention) {
  const std::string block =
      "compressed_attention heads=4 head_dim=8 rotary_dim=4 q_lora_rank=12 o_groups=2 o_lora_rank=6 sliding_window=8 ";
  constexpr Count queries = 16 * 12 + 12 + 12 * 4 * 8;
  constexpr Count output = 2 * (2 * 8) * 6 + 2 * 6 * 16;
  constexpr Count all = queries + (16 * 8 + 8) + output + 4;
  EXPECT_EQ(block_counts(block).parameters, all);
  // A compressor has values, gates, a bias for each position and a norm. Beside an indexer its windows overlap, which
  // doubles the first three.
  EXPECT_EQ(block_counts(block + "compress_ratio=128").parameters, all + (2 * 16 + 128) * 8 + 8);
  EXPECT_EQ(block_counts(block + "compress_ratio=4 index_top_k=2 index_heads=3 index_head_dim=6").parameters,
            all + ((2 * 16 + 4) * 2 * 8 + 8) + ((2 * 16 + 4) * 2 * 6 + 6) + 12 * 3 * 6 + 16 * 3);
}

TEST(BlockCounts, OfLinearAttention) {
  const ModelCounts counts =
      block_counts("linear_attention key_heads=2 value_heads=4 key_head_dim=8 value_head_dim=6 conv_kernel=3", 64);
  constexpr Count convolved = 2 * 2 * 8 + 4 * 6;
  constexpr Count matrices = 16 * (convolved + 4 * 6 + 2 * 4) + 4 * 6 * 16;
  EXPECT_EQ(counts.parameters, matrices + convolved * 3 + 2 * 4 + 6);
  EXPECT_DOUBLE_EQ(counts.flops_per_token, 6 * (matrices + 3 * 4 * 8 * 6));
}

TEST(BlockCounts, OfMamba) {
  const ModelCounts counts =
      block_counts("mamba mamba_heads=4 mamba_head_dim=8 state_size=6 groups=2 conv_kernel=3", 64);
  constexpr Count convolved = 32 + 2 * 2 * 6;
  constexpr Count matrices = 16 * (32 + convolved + 4) + 32 * 16;
  EXPECT_EQ(counts.parameters, matrices + convolved * (3 + 1) + 3 * 4 + 32);
  EXPECT_DOUBLE_EQ(counts.flops_per_token, 6 * (matrices + 2 * 32 * 6));
}

TEST(BlockCounts, OfExperts) {
  const std::string block = "experts experts=8 top_k=2 expert_ffn=12 ";
  constexpr Count router = 16 * 8;
  constexpr Count expert = 3 * 16 * 12;
  EXPECT_EQ(block_counts(block + "router_bias=true").parameters, router + 8 * expert);
  EXPECT_EQ(block_counts(block).active_parameters, router + 2 * expert);
  EXPECT_DOUBLE_EQ(block_counts(block).flops_per_token, 6 * (router + 2 * expert));
  EXPECT_EQ(block_counts(block + "router_logit_bias=true mlp_bias=true").parameters,
            router + 8 + 8 * (expert + 2 * 12 + 16));
  EXPECT_EQ(block_counts(block + "latent_size=4 gated_mlp=false").parameters, router + 2 * 16 * 4 + 8 * 2 * 4 * 12);
  EXPECT_EQ(block_counts(block + "shared_expert_ffn=6 shared_expert_gate=true").parameters,
            router + 8 * expert + 3 * 16 * 6 + 16);
}
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)

TEST(BlockCounts, OfMultiTokenPrediction) {
  // Each depth has a layer, three norms and the projection of two joined states. It shares embedding and head.
  constexpr Count depth = (3 * 16 * 8 + 16) + 3 * 16 + 32 * 16;
  EXPECT_EQ(parameter_count(listed("a: mlp ffn=8", {{"mtp_layers", "2"}})),
            parameter_count(listed("a: mlp ffn=8")) + 2 * depth);
}

TEST(Description, CountsLayersByTheirBlocks) {
  EXPECT_EQ(layers_text(preset("deepseek-v3")), "61 layers");
  EXPECT_EQ(layers_text(preset("gpt-oss-20b")), "24 layers");
  EXPECT_EQ(layers_text(preset("qwen3-next-80b-a3b")), "36 linear attention + 12 attention layers");
  EXPECT_EQ(layers_text(preset("nemotron-3-nano")), "23 Mamba + 23 MoE + 6 attention layers");
  EXPECT_EQ(experts_text(listed("a: experts experts=4 top_k=1; b: experts experts=8 top_k=2")),
            "1 of 4 or 2 of 8 experts");
}

TEST(Description, NamesWhatAnotherModelLacks) {
  EXPECT_EQ(first_lost_feature(listed("a: mlp"), listed("b: mlp", {{"module_layout", "gemma"}})), std::nullopt);
  EXPECT_EQ(first_lost_feature(listed("a: mamba mamba_heads=8"), listed("a: mlp")), "mamba blocks");
  EXPECT_EQ(first_lost_feature(listed("a: mlp", {{"norm", "layer"}}), listed("a: mlp")), "norm=layer");
  EXPECT_EQ(first_lost_feature(listed("a: mlp"), listed("a: mlp + mlp")), "layer 0 of mlp alone");
  EXPECT_EQ(first_lost_feature(listed("a: mlp; b: mlp mlp_bias=true"), listed("a: mlp; b: mlp")),
            "mlp_bias=true in the mlp of layer 1");
}

}  // namespace
}  // namespace tutti
