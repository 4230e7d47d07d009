#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "model/model.hpp"
#include "model/tensors.hpp"

namespace tutti {
namespace {

constexpr Count max_layers = Count{1} << 16;
constexpr Count max_experts = Count{1} << 16;
constexpr Count max_width = Count{1} << 28;
/// Leaves room to count the bytes of weights, gradients and optimizer state in 63 bits.
constexpr double max_parameters = 1e15;
constexpr Count llama_vocab = 32000;

struct ModelCountField {
  std::string_view name;
  Count Model::* member;
  Count least;
  Count most;
  std::string_view help;
};

constexpr std::array model_counts = std::to_array<ModelCountField>({
    {"layers", &Model::layers, 1, max_layers, "Decoder layers"},
    {"hidden", &Model::hidden, 1, max_width, "Width of the hidden states"},
    {"ffn", &Model::ffn, 1, max_width, "Width of the MLP, or of one expert (default: Llama's rule)"},
    {"heads", &Model::heads, 1, max_width, "Attention heads"},
    {"kv_heads", &Model::kv_heads, 1, max_width, "Key/value heads (default: as many as heads)"},
    {"head_dim", &Model::head_dim, 1, max_width, "Width of one head (default: hidden / heads)"},
    {"vocab", &Model::vocab, 1, max_width, "Size of the vocabulary (default: 32000)"},
    {"experts", &Model::experts, 0, max_experts, "Routed experts in a layer; 0 for a dense model"},
    {"top_k", &Model::top_k, 0, max_experts, "Experts that each token is routed to"},
    {"expert_ffn", &Model::expert_ffn, 0, max_width, "Width of one expert (default: --ffn)"},
    {"shared_expert_ffn", &Model::shared_expert_ffn, 0, max_width, "Width of all shared experts together"},
    {"dense_layers", &Model::dense_layers, 0, max_layers, "Leading layers without experts"},
    {"expert_period", &Model::expert_period, 1, max_layers, "Only every Nth layer has experts"},
    {"expert_shift", &Model::expert_shift, 0, max_layers, "Those layers come so many earlier; N - 1 is the first of N"},
    {"positions", &Model::positions, 0, max_width, "Rows of a learned position table; 0 for rotary positions"},
    {"sliding_window", &Model::sliding_window, 0, max_width, "Keys that a query sees at most; 0 for all"},
    {"full_attention_period", &Model::full_attention_period, 0, max_layers, "Every Nth layer has no window"},
    {"full_attention_layers", &Model::full_attention_layers, 0, max_layers, "Leading layers without the window"},
    {"kv_lora_rank", &Model::kv_lora_rank, 0, max_width, "Latent attention: width of the key/value latent"},
    {"q_lora_rank", &Model::q_lora_rank, 0, max_width, "Latent attention: width of the query latent"},
    {"rope_dim", &Model::rope_dim, 0, max_width, "Latent attention: rotary width of a head, beside --head-dim"},
    {"v_head_dim", &Model::v_head_dim, 0, max_width, "Latent attention: width of a value head"},
});

struct ModelSwitchField {
  std::string_view name;
  bool Model::* member;
  std::string_view help;
};

constexpr std::array model_switches = std::to_array<ModelSwitchField>({
    {"gated_mlp", &Model::gated_mlp, "The MLP has a gate, as in SwiGLU (default: on)"},
    {"tied_embeddings", &Model::tied_embeddings, "The head shares the embedding's weights"},
    {"qkv_bias", &Model::qkv_bias, "Biases on queries, keys and values"},
    {"bias", &Model::bias, "Biases on the attention's output and in the MLP"},
    {"mlp_bias", &Model::mlp_bias, "Biases in the MLP (default: as --bias)"},
    {"qk_norm", &Model::qk_norm, "Each head's queries and keys are normalised"},
    {"sandwich_norms", &Model::sandwich_norms, "The outputs of attention and MLP are normalised too"},
    {"shared_expert_gate", &Model::shared_expert_gate, "A learned gate scales the shared expert"},
    {"router_bias", &Model::router_bias, "The router keeps a balancing term per expert"},
});

constexpr std::array<std::string_view, 2> norm_names{"rms", "layer"};
constexpr std::array<std::string_view, 4> module_layout_names{"llama", "experts_first", "phi3", "gpt2"};

void read_model_fields(const Options& options, Model& model) {
  for (const ModelCountField& field : model_counts) {
    if (const auto value = options.count(field.name, field.least, field.most)) model.*field.member = *value;
  }
  if (const auto bias = options.toggle("bias")) model.mlp_bias = *bias;
  for (const ModelSwitchField& field : model_switches) {
    if (const auto value = options.toggle(field.name)) model.*field.member = *value;
  }
  if (const auto norm = options.choice("norm", norm_names)) model.norm = static_cast<Norm>(*norm);
  if (const auto layout = options.choice("module_layout", module_layout_names)) {
    model.module_layout = static_cast<ModuleLayout>(*layout);
  }
}

/// Blames the first of `names` that the user gave.
[[noreturn]] void reject_shape(const Options& options, std::initializer_list<std::string_view> names,
                               std::string_view rule) {
  const auto* given =
      std::find_if(names.begin(), names.end(), [&](std::string_view name) { return options.has(name); });
  options.reject(given != names.end() ? *given : *names.begin(), rule);
}

/// What the base derived from other sizes is derived again from the new ones.
void derive_attention(const Options& options, const Model& base, Model& model) {
  if (!options.has("kv_heads") && base.kv_heads == base.heads) model.kv_heads = model.heads;
  if (!options.has("head_dim") && base.heads * base.head_dim == base.hidden) {
    if (model.hidden % model.heads != 0) {
      reject_shape(options, {"heads", "hidden"},
                   fmt::format("{} heads do not divide a hidden size of {}; use {} heads, or give --head-dim",
                               model.heads, model.hidden, nearest_divisors(model.hidden, model.heads)));
    }
    model.head_dim = model.hidden / model.heads;
  }
  if (model.heads % model.kv_heads != 0) {
    reject_shape(options, {"kv_heads", "heads"},
                 fmt::format("{} key/value heads do not divide {} heads; use {} key/value heads", model.kv_heads,
                             model.heads, nearest_divisors(model.heads, model.kv_heads)));
  }
}

bool is_own_flag(const Options& options, std::string_view name) {
  return std::any_of(options.entries().begin(), options.entries().end(),
                     [&](const Options::Entry& entry) { return entry.name == name && entry.origin.empty(); });
}

/// With `feature` off its details are cleared, and it is an error to ask for one.
void clear_details(const Options& options, Model& model, std::string_view feature,
                   std::initializer_list<std::string_view> details) {
  const Model plain;
  const auto clear = [&](const auto& field) {
    if (std::find(details.begin(), details.end(), field.name) == details.end()) return;
    // Switching a feature off by name is meant, even where a file gave its details.
    const bool asked = options.has(feature) ? is_own_flag(options, field.name) : options.has(field.name);
    if (asked && model.*field.member != plain.*field.member) {
      options.reject(field.name, fmt::format("needs {} above 0", flag_of(feature)));
    }
    model.*field.member = plain.*field.member;
  };
  std::for_each(model_counts.begin(), model_counts.end(), clear);
  std::for_each(model_switches.begin(), model_switches.end(), clear);
}

void derive_experts(const Options& options, const Model& base, Model& model) {
  if (model.experts == 0) {
    clear_details(options, model, "experts",
                  {"top_k", "expert_ffn", "shared_expert_ffn", "shared_expert_gate", "router_bias", "dense_layers",
                   "expert_period", "expert_shift"});
    return;
  }
  if (model.expert_shift >= model.expert_period) {
    reject_shape(options, {"expert_shift", "expert_period"},
                 fmt::format("the experts' shift of {} must be below their period of {}", model.expert_shift,
                             model.expert_period));
  }
  const bool ffn_is_unused = base.dense_layers == 0 && base.expert_period == 1;
  if (model.expert_ffn == 0 || (options.has("ffn") && !options.has("expert_ffn") && ffn_is_unused)) {
    model.expert_ffn = model.ffn;
  }
  if (model.top_k < 1 || model.top_k > model.experts) {
    options.reject(
        options.has("top_k") || model.top_k == 0 ? "top_k" : "experts",
        fmt::format("each token must go to between 1 and all {} experts, not to {}", model.experts, model.top_k));
  }
  if (model.shared_expert_ffn == 0) clear_details(options, model, "shared_expert_ffn", {"shared_expert_gate"});
}

void derive_latents(const Options& options, Model& model) {
  if (!model.latent_attention()) {
    clear_details(options, model, "kv_lora_rank", {"q_lora_rank", "rope_dim", "v_head_dim"});
    return;
  }
  if (model.v_head_dim == 0) model.v_head_dim = model.head_dim;
  if (model.kv_heads != model.heads) {
    reject_shape(options, {"kv_heads", "kv_lora_rank"},
                 fmt::format("latent attention has a key and a value for each of the {} heads, not for {}", model.heads,
                             model.kv_heads));
  }
  if (model.qk_norm && is_own_flag(options, "qk_norm")) {
    options.reject("qk_norm", "latent attention always normalises its latents, and never its heads");
  }
  model.qk_norm = false;
}

/// Counts in floating point, since the exact count may be what overflows.
void check_model_size(const Model& model) {
  const auto elems = [](const std::vector<Tensor>& tensors) {
    double sum = 0;
    for (const Tensor& tensor : tensors) {
      sum += static_cast<double>(tensor.rows) * static_cast<double>(std::max<Count>(tensor.columns, 1)) *
             static_cast<double>(std::max<Count>(tensor.experts, 1));
    }
    return sum;
  };
  std::array<double, layer_kinds> of_kind{};
  double parameters = elems(input_tensors(model)) + elems(output_tensors(model));
  for (Count layer = 0; layer < model.layers; ++layer) {
    double& known = of_kind.at(static_cast<std::size_t>(layer_kind(model, layer)));
    if (known == 0) known = elems(layer_tensors(model, layer));
    parameters += known;
  }
  if (parameters > max_parameters) {
    fail("a model of {} layers, hidden size {} and vocabulary {} has {:.3g} parameters; sizes overflow above {:g}",
         model.layers, model.hidden, model.vocab, parameters, max_parameters);
  }
}

}  // namespace

std::span<const OptionSpec> model_option_specs() {
  static const std::vector<OptionSpec> specs = [] {
    std::vector<OptionSpec> all{{"model", "NAME|PATH", "A preset, a Hugging Face config.json, or its folder"}};
    for (const ModelCountField& field : model_counts) all.push_back({field.name, "N", field.help});
    for (const ModelSwitchField& field : model_switches) {
      all.push_back({field.name, "", field.help, OptionSpec::Kind::toggle});
    }
    all.push_back({"norm", "rms|layer", "The kind of normalisation (default: rms)"});
    all.push_back({"module_layout", "NAME", "Order and fusion of tensors: llama, experts_first, phi3 or gpt2"});
    return all;
  }();
  return specs;
}

Model make_model(const Options& options, std::optional<Model> base) {
  const Model before = std::move(base).value_or(Model{});
  Model model = before;
  read_model_fields(options, model);
  if (model.layers == 0 && model.hidden == 0 && model.heads == 0) {
    fail(
        "no model: give --model with a preset, such as llama-3-8b, or a config.json; or --layers, --hidden and "
        "--heads");
  }
  if (model.layers == 0) options.reject("layers", "is needed when no --model is given");
  if (model.hidden == 0) options.reject("hidden", "is needed when no --model is given");
  if (model.heads == 0) options.reject("heads", "is needed when no --model is given");
  if (model.vocab == 0) model.vocab = llama_vocab;
  if (model.ffn == 0) model.ffn = model.gated_mlp ? round_up(8 * model.hidden / 3, 256) : 4 * model.hidden;

  derive_attention(options, before, model);
  derive_latents(options, model);
  derive_experts(options, before, model);
  if (model.sliding_window == 0) {
    clear_details(options, model, "sliding_window", {"full_attention_period", "full_attention_layers"});
  }
  check_model_size(model);
  if (before.name.empty()) {
    model.name = "custom";
  } else if (model != before) {
    model.name += " (modified)";
  }
  return model;
}

Options options_of(const Model& model) {
  const Model plain;
  Options options;
  for (const ModelCountField& field : model_counts) {
    if (model.*field.member != plain.*field.member) options.add(field.name, std::to_string(model.*field.member));
  }
  for (const ModelSwitchField& field : model_switches) {
    const bool implied = field.member == &Model::mlp_bias ? model.bias : plain.*field.member;
    if (model.*field.member != implied) options.add(field.name, implied ? "false" : "true");
  }
  if (model.norm != plain.norm) options.add("norm", std::string(norm_names.at(static_cast<std::size_t>(model.norm))));
  if (model.module_layout != plain.module_layout) {
    options.add("module_layout", std::string(module_layout_names.at(static_cast<std::size_t>(model.module_layout))));
  }
  return options;
}

}  // namespace tutti
