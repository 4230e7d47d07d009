#include "inputs/hugging_face.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "inputs/hugging_face/constants.hpp"
#include "inputs/hugging_face/families.hpp"
#include "inputs/hugging_face/shape_options.hpp"
#include "modules/counts.hpp"

namespace tutti {
namespace hugging_face {
namespace {

/// A multimodal model, whose language model is in text_config.
struct Composite {
  /// Which tie_word_embeddings Transformers obeys: the outer one with its default, the inner one, or a true in either.
  enum Tie : std::uint8_t { outer_or_untied, outer_or_tied, inner, either };

  std::string_view type;
  Tie tie;
  std::string_view text_type;  ///< If text_config has none, and it is not `type`.
};

constexpr std::array composites = std::to_array<Composite>({
    {"aya_vision", Composite::outer_or_tied, "cohere2"},
    {"cohere2_vision", Composite::outer_or_tied, "cohere2"},
    {"gemma3", Composite::outer_or_tied},
    {"gemma4", Composite::outer_or_tied},
    {"glm4v", Composite::either},
    {"glm4v_moe", Composite::either},
    {"idefics3", Composite::outer_or_untied, "llama"},
    {"internvl", Composite::outer_or_tied, "qwen2"},
    {"kimi_k25", Composite::outer_or_tied, "deepseek_v3"},
    {"llama4", Composite::inner},
    {"llava", Composite::either, "llama"},
    {"llava_next", Composite::outer_or_untied, "llama"},
    {"llava_onevision", Composite::either, "qwen2"},
    {"mistral3", Composite::outer_or_tied, "mistral"},
    {"paligemma", Composite::outer_or_tied, "gemma"},
    {"qwen2_5_vl", Composite::either},
    {"qwen2_vl", Composite::either},
    {"qwen3_5", Composite::outer_or_untied},
    {"qwen3_5_moe", Composite::outer_or_untied},
    {"qwen3_vl", Composite::outer_or_untied},
    {"qwen3_vl_moe", Composite::outer_or_untied},
    {"smolvlm", Composite::outer_or_untied, "llama"},
});

std::string class_name_in(const Value& config) {
  const Value* listed = config.find("architectures");
  const bool has_one = listed != nullptr && listed->is_array() && !listed->as_array().empty();
  return has_one ? listed->as_array().front().to_text() : "";
}

std::string type_in(const Value& config) {
  const Value* type = present(config, "model_type");
  return type != nullptr ? type->to_text() : "";
}

/// By model_type, and without one by the name of the class.
const Family& find_family(const std::string& type, const std::string& name, std::string_view source) {
  if (type.empty() && name.empty())
    fail("{}: not a Hugging Face config: it has no model_type or architectures", source);
  const std::string_view plain =
      type.ends_with("_text") || type.ends_with("_text_model") ? text_before(type, "_text") : std::string_view(type);
  const std::string stem = letters_only(text_before(text_before(name, "For"), "LMHead"));
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (type.empty() ? letters_only(family.type) == stem : family.type == plain) return family;
    known.push_back(family.type);
  }
  const std::string called = type.empty() || name.empty() ? type + name : fmt::format("{} ({})", type, name);
  if (const std::string_view block = missing_block(plain); !block.empty()) {
    fail("{}: architecture {} is not supported: tutti has no block for {}", source, called, block);
  }
  std::ranges::sort(known);
  fail(
      "{}: unknown architecture {}; tutti knows {}. Describe another with --layers, --hidden and the other shape flags",
      source, called, join(known, ", "));
}

/// `composite` is null for one that is not in the table; the outer key then counts where there is one.
bool ties_embeddings(const Value& document, const Composite* composite, const Config& text, std::string_view source,
                     Warnings& warnings) {
  const Value* stated = present(document, "tie_word_embeddings");
  const bool inner = text.is_on("tied_embeddings");
  const bool usual = composite != nullptr ? composite->tie == Composite::outer_or_tied : inner;
  const bool outer = stated != nullptr ? stated->as_bool(fmt::format("{}: tie_word_embeddings", source)) : usual;
  const Composite::Tie rule = composite != nullptr ? composite->tie : Composite::outer_or_untied;
  const bool tied = rule == Composite::inner ? inner : outer || (rule == Composite::either && inner);
  if (tied != inner && (stated == nullptr || text.value("tied_embeddings") != nullptr)) {
    warnings.add(
        fmt::format("{}: tie_word_embeddings is {} at the top level, which overrides text_config; {} undoes that",
                    source, tied, tied ? "--no-tied-embeddings" : "--tied-embeddings"));
  }
  return tied;
}

void warn_of_unmodelled_keys(const Value& config, std::string_view source, Warnings& warnings) {
  struct Unmodelled {
    std::string_view keys;
    std::string_view effect;
    double neutral = 0;
  };
  constexpr std::array unmodelled = std::to_array<Unmodelled>({
      {"vision_config audio_config", "only the language model is counted"},
      {"num_nextn_predict_layers mtp_num_hidden_layers num_mtp_layers num_mtp_modules",
       "multi-token prediction is not counted; --mtp-layers N adds it"},
      {"use_bidirectional_attention", "attention is taken to be causal"},
      {"attention_dropout attn_pdrop resid_pdrop hidden_dropout residual_dropout",
       "dropout is counted only where Megatron's settings give it"},
      {"logit_scale logits_scaling", "its passes over the logits are not counted", 1},
      {"residual_multiplier scale_depth", "its passes over the hidden states are not counted", 1},
      {"clip_qkv", "its passes over queries, keys and values are not counted"},
      {"hc_sinkhorn_iters", "20 iterations are counted", 20},
  });
  for (const Unmodelled& entry : unmodelled) {
    for (const std::string_view key : split_words(entry.keys)) {
      const Value* value = config.find(key);
      if (!is_set(value) || (value->is_number() && value->as_number() == entry.neutral)) continue;
      warnings.add(fmt::format("{}: {} is ignored: {}", source, key, entry.effect));
    }
  }
  const std::string name = class_name_in(config);
  if (!name.empty() && !name.ends_with("ForCausalLM") && !name.ends_with("LMHeadModel") &&
      !name.ends_with("ForConditionalGeneration")) {
    warnings.add(fmt::format("{}: {} is counted as a causal language model, with that head", source, name));
  }
}

/// Empty if the weights are not quantised.
std::string quantization_in(const Value& config) {
  const Value* section = config.find("quantization_config");
  if (!is_set(section)) return "";
  const Value* method = present(*section, "quant_method");
  const std::string name = method != nullptr ? lower(trim(method->to_text())) : "";
  if (name.empty()) return "an unnamed method";
  const Value* experts = present(config, "expert_dtype");
  return experts == nullptr || experts->to_text() == name ? name
                                                          : fmt::format("{} with {} experts", name, experts->to_text());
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

Model read_model(const Value& document, std::string_view source, Warnings& warnings) {
  const Value* nested = present(document, "text_config");
  if (nested != nullptr && !nested->is_object()) fail("{}: text_config must be an object", source);
  const Value& text = nested != nullptr ? *nested : document;
  const Value& named = is_hugging_face_config(text) ? text : document;
  const Composite* composite = std::ranges::find(composites, type_in(document), &Composite::type);
  if (composite == composites.end()) composite = nullptr;
  const bool is_implied = &named != &text && composite != nullptr && !composite->text_type.empty();
  const Family& family =
      find_family(is_implied ? std::string(composite->text_type) : type_in(named), class_name_in(named), source);

  Config config = read_config(text, family, fmt::format("{}: {}", source, nested != nullptr ? "text_config." : ""));
  const LayerList layers = family.layers(config);
  Options options = shape_options(config, layers);
  add_constants(text, family.type, options);
  if (nested != nullptr) {
    options.set("tied_embeddings", ties_embeddings(document, composite, config, source, warnings) ? "true" : "false");
  }
  const Value* cap = text.find("final_logit_softcapping");
  if (cap != nullptr ? is_set(cap) : family.type == "gemma2") options.set("capped_logits", "true");
  Model model = make_model(options, std::nullopt, UnusedOptions::drop);
  model.name = name_from_path(source, family.type);
  model.checkpoint = {quantization_in(is_set(document.find("quantization_config")) ? document : text),
                      std::string(source)};
  try {
    count_model(model);
  } catch (const InputError& error) {
    fail("{}: {}", source, error.what());
  }

  warn_of_unmodelled_keys(document, source, warnings);
  if (nested == nullptr) return model;
  warn_of_unmodelled_keys(text, source, warnings);
  if (present(document, "vision_config") == nullptr && present(document, "audio_config") == nullptr) {
    warnings.add(fmt::format("{}: only the language model, in text_config, is counted", source));
  }
  return model;
}

}  // namespace
}  // namespace hugging_face

bool is_hugging_face_config(const Value& document) {
  return document.find("model_type") != nullptr || document.find("architectures") != nullptr;
}

Model read_hugging_face_config(const Value& document, std::string_view source, Warnings& warnings) {
  return hugging_face::read_model(document, source, warnings);
}

void warn_of_quantization(const Model& model, Warnings& warnings) {
  const auto& [quantization, config] = model.checkpoint;
  if (quantization.empty() || config.empty()) return;
  warnings.add(
      fmt::format("{}: quantization_config is ignored: weights are trained in --dtype and --storage-dtype", config));
}

void follow_quantization(const Model& model, Options& options, Warnings& warnings) {
  const auto& [quantization, config] = model.checkpoint;
  if (quantization.empty()) return;
  const bool is_fp8 = quantization == "fp8";
  if (!options.has("dtype") && !config.empty()) {
    if (!is_fp8) {
      fail(
          "{}: quantization_config: serving weights in {} is not modelled, only in fp8; give --dtype fp8 or --dtype "
          "bf16 "
          "to count them so",
          config, quantization);
    }
    options.set("dtype", "fp8", config + ": quantization_config");
  }
  const std::string dtype = lower(trim(options.text("dtype").value_or("bf16")));
  if (dtype == quantization) return;
  warnings.add(fmt::format("{}: the checkpoint is in {}, but the weights are counted in {}; {}",
                           config.empty() ? model.name : config, quantization, dtype,
                           is_fp8 ? "--dtype fp8 follows the checkpoint" : "its own type is not modelled"));
}

}  // namespace tutti
