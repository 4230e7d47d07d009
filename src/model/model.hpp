#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "model/blocks.hpp"

namespace tutti {

enum class Norm : std::uint8_t { rms, layer };

/// Whose code in Transformers the model runs as. modules/transformers_layouts.cpp says what each does.
enum class ModuleLayout : std::uint8_t {
  llama,
  experts_first,
  phi3,
  gpt2,
  mpt,
  gemma,
  gemma4,
  deepseek,
  deepseek_v4,
  gpt_oss,
  llama4,
  olmo2,
  qwen3_next,
  qwen3_5,
  nemotron_h,
  glm,
  gpt_neox,
  internlm2,
  olmoe,
  cohere,
  hunyuan,
  granite_moe,
  bamba,
  granite_hybrid,
  glm4_moe,
};

using Layer = std::vector<ResidualBlock>;

/// Layers one by one. Equal layers are stored once.
struct Stack {
  std::vector<Layer> types;
  std::vector<std::uint16_t> layers;  ///< Each an index into `types`.

  Count size() const { return std::ssize(layers); }
  const Layer& operator[](Count layer) const { return types[layers[static_cast<std::size_t>(layer)]]; }
  bool operator==(const Stack&) const = default;
};

/// Multi-token prediction: a second head. At each depth it joins the hidden states to the next token's embedding, runs
/// layers of its own, and predicts through the model's head.
struct MtpHead {
  Count depth = 0;  ///< 0 for none.
  Stack stack;      ///< Of one depth.

  bool operator==(const MtpHead&) const = default;
};

/// How a model's weights are published. It is no part of the architecture.
struct Checkpoint {
  std::string quantization;  ///< Such as fp8 or awq; empty for none.
  std::string config;        ///< The file that says so; empty for a preset.
};

/// The architecture of a decoder-only language model. How a code base implements it is in modules/.
struct Model {
  std::string name;
  Count hidden = 0;
  Count vocab = 0;
  Count positions = 0;         ///< Rows of a learned position table; 0 for none.
  Count residual_streams = 1;  ///< Above 1: hyper-connections mix so many copies of the hidden states.
  bool tied_embeddings = false;
  bool head_bias = false;
  bool capped_logits = false;  ///< By a scaled tanh.
  Norm norm = Norm::rms;
  ModuleLayout module_layout = ModuleLayout::llama;
  Stack decoder;
  MtpHead mtp;
  /// The options from which `make_model` makes this model again. They serve only to store it and to vary it.
  Options options;
  Checkpoint checkpoint;

  Count layers() const { return decoder.size(); }

  /// Calls `visit` with each distinct block of that kind, in the decoder and then in the second head.
  template <typename Body>
  void for_each(auto&& visit) const {
    for (const Stack* stack : {&decoder, &mtp.stack}) {
      for (const Layer& layer : stack->types) {
        for (const ResidualBlock& block : layer) {
          if (const auto* body = std::get_if<Body>(&block.body)) visit(*body);
        }
      }
    }
  }

  /// The first such block, or null.
  template <typename Body>
  const Body* find() const {
    const Body* first = nullptr;
    for_each<Body>([&](const Body& body) { first = first != nullptr ? first : &body; });
    return first;
  }

  bool has_experts() const { return find<ExpertsBlock>() != nullptr; }
};

/// Whatever their names, and however they were described.
bool same_architecture(const Model& a, const Model& b);

/// --model and the shape options.
std::span<const OptionSpec> model_option_specs();

/// What becomes of a shape option that no block takes, in a model that lists its layer types.
enum class UnusedOptions : std::uint8_t { refuse, drop };

/// Applies the shape options to `base`, or to a Llama if there is none, and validates the result.
Model make_model(const Options& options, const std::optional<Model>& base = std::nullopt,
                 UnusedOptions unused = UnusedOptions::refuse);

std::optional<Model> find_model_preset(std::string_view name);
std::vector<std::string_view> model_preset_names();

}  // namespace tutti
