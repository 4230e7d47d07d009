#include "formats/hugging_face.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "model/shape_words.hpp"

namespace tutti {
namespace hugging_face {
namespace {

/// The groups of keys that an architecture's code reads. It ignores the others, and so does tutti.
enum Reads : std::uint16_t {
  attention_bias = 1,
  mlp_bias = 2,
  window = 4,
  window_switch = 8,       ///< use_sliding_window
  window_from_layer = 16,  ///< max_window_layers is the first layer with the window.
  layer_types = 32,
  experts = 64,
  sparse_step = 128,
  qwen2_experts = 256,
  deepseek = 512,
  gpt2 = 1024,
};

struct Architecture {
  std::string_view type;        ///< model_type, less any _text.
  std::string_view class_name;  ///< In `architectures`, up to For.
  int reads;
  std::string_view traits;    ///< Shape options that its code implies.
  std::string_view defaults;  ///< Those of its configuration class in Transformers 5.
};

constexpr int qwen_windows = window | window_switch | window_from_layer | layer_types;
constexpr std::string_view mistral_defaults = "layers=32 hidden=4096 ffn=14336 heads=32 kv_heads=8 vocab=32000";
constexpr std::string_view qwen_defaults = "layers=32 hidden=4096 ffn=22016 heads=32 kv_heads=32 vocab=151936";
constexpr std::string_view qwen2_vl_defaults = "layers=80 hidden=8192 ffn=29568 heads=64 kv_heads=8 vocab=152064";
constexpr std::string_view gemma2_defaults =
    "layers=26 hidden=2304 ffn=9216 heads=8 kv_heads=4 head_dim=256 tied_embeddings=1 sliding_window=4096";

constexpr std::array architectures = std::to_array<Architecture>({
    {"llama", "Llama", attention_bias | mlp_bias, "", "layers=32 hidden=4096 ffn=11008 heads=32 vocab=32000"},
    {"mistral", "Mistral", window, "sliding_window=4096", mistral_defaults},
    {"mixtral", "Mixtral", window | experts, "experts=8 top_k=2", mistral_defaults},
    {"qwen2", "Qwen2", qwen_windows, "qkv_bias=1 sliding_window=4096 full_attention_layers=28", qwen_defaults},
    {"qwen2_vl", "Qwen2VL", qwen_windows, "qkv_bias=1 sliding_window=4096 full_attention_layers=80", qwen2_vl_defaults},
    {"qwen2_5_vl", "Qwen2_5_VL", qwen_windows, "qkv_bias=1 sliding_window=4096 full_attention_layers=80",
     qwen2_vl_defaults},
    {"qwen2_moe", "Qwen2Moe", window | window_switch | layer_types | experts | sparse_step | qwen2_experts,
     "qkv_bias=1 shared_expert_gate=1 sliding_window=4096 full_attention_period=2",
     "layers=24 hidden=2048 ffn=5632 heads=16 kv_heads=16 vocab=151936 experts=60 top_k=4 expert_ffn=1408 "
     "shared_expert_ffn=5632"},
    {"qwen3", "Qwen3", attention_bias | qwen_windows,
     "qk_norm=1 head_dim=128 sliding_window=4096 full_attention_layers=28", qwen_defaults},
    {"qwen3_vl", "Qwen3VL", attention_bias, "qk_norm=1 head_dim=128", qwen_defaults},
    {"qwen3_moe", "Qwen3Moe", attention_bias | window | window_switch | experts | sparse_step,
     "qk_norm=1 module_layout=experts_first sliding_window=4096",
     "layers=24 hidden=2048 ffn=6144 heads=32 kv_heads=4 vocab=151936 experts=128 top_k=8 expert_ffn=768"},
    {"qwen3_vl_moe", "Qwen3VLMoe", attention_bias | experts | sparse_step, "qk_norm=1 module_layout=experts_first",
     "layers=24 hidden=2048 ffn=5632 heads=16 kv_heads=16 vocab=151936 experts=60 top_k=4 expert_ffn=1408"},
    {"gemma", "Gemma", attention_bias, "",
     "layers=28 hidden=3072 ffn=24576 heads=16 kv_heads=16 head_dim=256 vocab=256000 tied_embeddings=1"},
    {"gemma2", "Gemma2", attention_bias | window | layer_types, "sandwich_norms=1 vocab=256000 full_attention_period=2",
     gemma2_defaults},
    {"gemma3", "Gemma3", attention_bias | window | layer_types,
     "sandwich_norms=1 qk_norm=1 vocab=262208 full_attention_period=6", gemma2_defaults},
    {"phi3", "Phi3", window, "module_layout=phi3", "layers=32 hidden=3072 ffn=8192 heads=32 vocab=32064"},
    {"gpt2", "GPT2", gpt2, "gated_mlp=0 norm=layer qkv_bias=1 bias=1 module_layout=gpt2",
     "layers=12 hidden=768 heads=12 vocab=50257 positions=1024 tied_embeddings=1"},
    {"deepseek_v2", "DeepseekV2", attention_bias | experts | deepseek,
     "module_layout=experts_first head_dim=128 rope_dim=64 v_head_dim=128 kv_lora_rank=512 q_lora_rank=1536",
     "layers=32 hidden=4096 ffn=11008 heads=32 vocab=102400 experts=64 expert_ffn=1407 n_shared_experts=2"},
    {"deepseek_v3", "DeepseekV3", attention_bias | experts | deepseek,
     "module_layout=experts_first head_dim=128 rope_dim=64 v_head_dim=128 kv_lora_rank=512 q_lora_rank=1536 "
     "router_bias=1",
     "layers=61 hidden=7168 ffn=18432 heads=128 vocab=129280 experts=256 top_k=8 expert_ffn=2048 n_shared_experts=1 "
     "dense_layers=3"},
});

const Value* present(const Value& config, std::string_view key) {
  const Value* value = config.find(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

std::string class_name_in(const Value& config) {
  const Value* listed = config.find("architectures");
  return listed != nullptr && listed->is_array() && !listed->as_array().empty() ? listed->as_array().front().to_text()
                                                                                : "";
}

std::string type_in(const Value& config) {
  const Value* type = present(config, "model_type");
  return type != nullptr ? type->to_text() : "";
}

const Architecture* find_architecture(const Value& config) {
  std::string type = type_in(config);
  if (type.ends_with("_text")) type.resize(type.size() - std::string_view("_text").size());
  if (type == "kimi_k2") type = "deepseek_v3";  // Its published code is DeepSeek-V3's.
  const std::string name = class_name_in(config);
  const std::string stem = name.substr(0, std::min(name.find("For"), name.find("LMHead")));
  const auto* found = std::find_if(architectures.begin(), architectures.end(), [&](const Architecture& known) {
    return type.empty() ? known.class_name == stem : known.type == type;
  });
  return found != architectures.end() ? found : nullptr;
}

[[noreturn]] void refuse_architecture(const Value& config, std::string_view source) {
  const std::string type = type_in(config);
  const std::string name = class_name_in(config);
  if (type.empty() && name.empty())
    fail("{}: not a Hugging Face config: it has no model_type or architectures", source);
  std::vector<std::string_view> known(architectures.size());
  std::transform(architectures.begin(), architectures.end(), known.begin(), [](const auto& each) { return each.type; });
  fail(
      "{}: unknown architecture {}; tutti knows {}. Describe another with --layers, --hidden and the other shape flags",
      source, type.empty() || name.empty() ? type + name : fmt::format("{} ({})", type, name), join(known, ", "));
}

/// Turns the keys of one language model into shape options, whose origins name the file and the key.
class ShapeReader {
 public:
  ShapeReader(const Value& config, const Architecture& architecture, std::string prefix)
      : config_(&config), reads_(architecture.reads), prefix_(std::move(prefix)) {
    set_shape_words(options_, architecture.traits, prefix_ + "the default ");
    set_shape_words(options_, architecture.defaults, prefix_ + "the default ");
  }

  Options read() {
    read_sizes();
    if (reads(attention_bias) && copy("attention_bias", "bias")) {
      copy("attention_bias", "qkv_bias");
      options_.set("mlp_bias", "false");
    }
    if (reads(mlp_bias)) copy("mlp_bias", "mlp_bias");
    if (reads(window)) read_windows();
    if (reads(experts)) read_experts();
    if (reads(deepseek)) read_deepseek();
    return options_;
  }

 private:
  bool reads(Reads keys) const { return (reads_ & keys) != 0; }
  std::string origin(std::string_view key) const { return prefix_ + std::string(key); }

  bool copy(std::string_view key, std::string_view option) {
    const Value* value = config_->find(key);
    if (value != nullptr) options_.set(option, value->to_text(), origin(key));
    return value != nullptr;
  }

  /// For a key whose null means "derive it" or "none".
  void copy_nullable(std::string_view key, std::string_view option) {
    if (copy(key, option) && present(*config_, key) == nullptr) options_.erase(option);
  }

  bool is_on(std::string_view key) const {
    const Value* value = present(*config_, key);
    return value != nullptr && value->as_bool(origin(key));
  }

  void read_sizes() {
    if (reads(gpt2)) {
      copy("n_layer", "layers");
      copy("n_embd", "hidden");
      copy("n_head", "heads");
      copy("n_positions", "positions");
      copy("max_position_embeddings", "positions");
      copy_nullable("n_inner", "ffn");
      if (is_on("add_cross_attention")) fail("{}: cross-attention is not supported", origin("add_cross_attention"));
    } else {
      copy("intermediate_size", "ffn");
    }
    if (!reads(gpt2) && !reads(deepseek)) {
      copy_nullable("num_key_value_heads", "kv_heads");
      copy_nullable("head_dim", "head_dim");
    }
    copy("num_hidden_layers", "layers");
    copy("hidden_size", "hidden");
    copy("num_attention_heads", "heads");
    copy("vocab_size", "vocab");
    copy("tie_word_embeddings", "tied_embeddings");
  }

  void read_windows() {
    copy_nullable("sliding_window", "sliding_window");
    if (!options_.has("sliding_window") || (reads(window_switch) && !is_on("use_sliding_window"))) {
      options_.set("sliding_window", "0");
      return;
    }
    if (reads(window_from_layer)) copy_nullable("max_window_layers", "full_attention_layers");
    if (!reads(layer_types)) return;
    if (const Value* types = present(*config_, "layer_types")) {
      read_layer_types(types->as_array(origin("layer_types")));
    } else if (!reads(window_switch)) {
      copy("sliding_window_pattern", "full_attention_period");
    } else if (reads(qwen2_experts)) {
      // Here max_window_layers is the layer at which the windows end.
      set_shape_words(options_, "max_window_layers=28", prefix_ + "the default ");
      copy("max_window_layers", "max_window_layers");
      if (options_.count("max_window_layers", 0) < options_.count("layers")) {
        options_.reject("max_window_layers", "windows that end before the last layer are not supported");
      }
    }
  }

  /// A model has leading layers without the window and one in each period after them; other patterns are refused.
  void read_layer_types(const Value::Array& types) {
    const Count layers = options_.count("layers").value_or(0);
    if (std::ssize(types) < layers) fail("{}: lists {} layers of {}", origin("layer_types"), types.size(), layers);
    const auto is_full = [&](Count layer) {
      const std::string type = types[static_cast<std::size_t>(layer)].to_text();
      if (type != "full_attention" && type != "sliding_attention") {
        fail("{}: unknown kind {}; tutti knows full_attention and sliding_attention", origin("layer_types"), type);
      }
      return type == "full_attention";
    };
    Model pattern{.sliding_window = 1};
    while (pattern.full_attention_layers < layers && is_full(pattern.full_attention_layers)) {
      ++pattern.full_attention_layers;
    }
    for (Count layer = pattern.full_attention_layers; layer < layers; ++layer) {
      if (is_full(layer) && pattern.full_attention_period == 0) pattern.full_attention_period = layer + 1;
      if (is_full(layer) != (attention_window(pattern, layer) == 0)) {
        fail("{}: layer {} breaks the pattern; only a full layer at a fixed period is supported", origin("layer_types"),
             layer);
      }
    }
    options_.set("full_attention_layers", std::to_string(pattern.full_attention_layers), origin("layer_types"));
    options_.set("full_attention_period", std::to_string(pattern.full_attention_period), origin("layer_types"));
  }

  void read_experts() {
    for (const std::string_view key : {"num_local_experts", "num_experts", "n_routed_experts"}) copy(key, "experts");
    copy("num_experts_per_tok", "top_k");
    if (options_.has("expert_ffn")) copy("moe_intermediate_size", "expert_ffn");
    if (reads(qwen2_experts)) {
      copy("shared_expert_intermediate_size", "shared_expert_ffn");
      copy("qkv_bias", "qkv_bias");
    }
    if (!reads(sparse_step)) return;
    copy("decoder_sparse_step", "expert_period");
    if (const Value* dense = present(*config_, "mlp_only_layers")) read_dense_layers(*dense);
  }

  void read_dense_layers(const Value& list) {
    const std::string name = origin("mlp_only_layers");
    std::vector<Count> layers;
    for (const Value& layer : list.as_array(name)) layers.push_back(layer.as_count(name));
    std::sort(layers.begin(), layers.end());
    for (Count i = 0; i < std::ssize(layers); ++i) {
      const Count layer = layers[static_cast<std::size_t>(i)];
      if (layer != i) fail("{}: has layer {} but not {}; only leading dense layers are supported", name, layer, i);
    }
    options_.set("dense_layers", std::to_string(layers.size()), name);
  }

  void read_deepseek() {
    copy("kv_lora_rank", "kv_lora_rank");
    copy_nullable("q_lora_rank", "q_lora_rank");
    copy("qk_nope_head_dim", "head_dim");
    copy("qk_rope_head_dim", "rope_dim");
    copy("v_head_dim", "v_head_dim");
    copy("first_k_dense_replace", "dense_layers");
    copy_nullable("n_shared_experts", "n_shared_experts");
    const std::string name = origin("n_shared_experts");
    const Count shared = options_.count("n_shared_experts", 0).value_or(0);
    const Count width = checked_product(name, {shared, options_.count("expert_ffn").value_or(0)});
    options_.set("shared_expert_ffn", std::to_string(width), name + " x moe_intermediate_size");
    if (copy("moe_layer_freq", "moe_layer_freq") && options_.count("moe_layer_freq") != 1) {
      options_.reject("moe_layer_freq",
                      "only 1 is supported; for the first of every N layers, set it to 1 and give --expert-period N "
                      "and --expert-shift N-1");
    }
  }

  const Value* config_;
  int reads_;
  std::string prefix_;
  Options options_;
};

void warn_of_unmodelled_keys(const Value& config, std::string_view source, Warnings& warnings) {
  constexpr std::string_view no_dropout = "is ignored: dropout is counted only where Megatron's settings give it";
  constexpr std::array<std::array<std::string_view, 2>, 9> unmodelled{{
      {"quantization_config", "is ignored: weights are trained in --dtype and --storage-dtype"},
      {"vision_config", "is ignored: only the language model is counted"},
      {"audio_config", "is ignored: only the language model is counted"},
      {"num_nextn_predict_layers", "is ignored: layers for multi-token prediction are not counted"},
      {"use_bidirectional_attention", "is ignored: attention is taken to be causal"},
      {"attention_dropout", no_dropout},
      {"attn_pdrop", no_dropout},
      {"resid_pdrop", no_dropout},
      {"final_logit_softcapping", "is ignored: its passes over the logits, and the copy it saves, are not counted"},
  }};
  for (const auto& [key, effect] : unmodelled) {
    const Value* value = present(config, key);
    const bool is_off = value == nullptr || *value == Value(false) || (value->is_number() && value->as_number() == 0);
    if (!is_off) warnings.add(fmt::format("{}: {} {}", source, key, effect));
  }
  const std::string name = class_name_in(config);
  if (!name.empty() && !name.ends_with("ForCausalLM") && !name.ends_with("LMHeadModel") &&
      !name.ends_with("ForConditionalGeneration")) {
    warnings.add(fmt::format("{}: {} is counted as a causal language model, with that head", source, name));
  }
}

/// The file's name without .json, or for a config.json its folder's.
std::string name_from_path(std::string_view path, std::string_view fallback) {
  std::vector<std::string_view> pieces = split(path, '/');
  std::erase_if(pieces, [](std::string_view piece) { return piece.empty() || piece == "." || piece == ".."; });
  if (!pieces.empty() && pieces.back() == "config.json") pieces.pop_back();
  std::string_view name = pieces.empty() ? fallback : pieces.back();
  if (name.ends_with(".json")) name.remove_suffix(std::string_view(".json").size());
  return std::string(name);
}

}  // namespace
}  // namespace hugging_face

bool is_hugging_face_config(const Value& document) {
  return document.find("model_type") != nullptr || document.find("architectures") != nullptr;
}

Model read_hugging_face_config(const Value& document, std::string_view source, Warnings& warnings) {
  const Value* nested = hugging_face::present(document, "text_config");
  const std::string prefix = fmt::format("{}: {}", source, nested != nullptr ? "text_config." : "");
  if (nested != nullptr && !nested->is_object()) fail("{}: text_config must be an object", source);
  const Value& config = nested != nullptr ? *nested : document;
  const Value& named = is_hugging_face_config(config) ? config : document;
  const hugging_face::Architecture* architecture = hugging_face::find_architecture(named);
  if (architecture == nullptr) hugging_face::refuse_architecture(named, source);

  Options options = hugging_face::ShapeReader(config, *architecture, prefix).read();
  const Value* tied = hugging_face::present(document, "tie_word_embeddings");
  if (tied != nullptr && config.find("tie_word_embeddings") == nullptr) {
    options.set("tied_embeddings", tied->to_text(), fmt::format("{}: tie_word_embeddings", source));
  }
  Model model = make_model(options);
  model.name = hugging_face::name_from_path(source, architecture->type);
  hugging_face::warn_of_unmodelled_keys(document, source, warnings);
  if (nested != nullptr) hugging_face::warn_of_unmodelled_keys(config, source, warnings);
  return model;
}

}  // namespace tutti
