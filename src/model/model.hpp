#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti {

enum class Norm : std::uint8_t { rms, layer };

/// A decoder-only transformer. Every field but `name` is an option of the same name; the defaults are Llama's.
struct Model {
  std::string name;
  Count layers = 0;
  Count hidden = 0;
  Count ffn = 0;  ///< The width of one MLP matrix.
  Count heads = 0;
  Count kv_heads = 0;
  Count head_dim = 0;
  Count vocab = 0;
  bool gated_mlp = true;
  bool tied_embeddings = false;
  Norm norm = Norm::rms;
  Count positions = 0;  ///< Rows of a learned position table; 0 for rotary positions.
  bool qkv_bias = false;
  bool bias = false;  ///< On the attention's output and in the MLP.
  bool qk_norm = false;
  Count sliding_window = 0;

  Count experts = 0;  ///< 0 for a dense model.
  Count top_k = 0;
  Count expert_ffn = 0;
  Count shared_expert_ffn = 0;  ///< The width of all shared experts together.
  Count dense_layers = 0;       ///< Leading layers without experts.

  // Multi-head latent attention, on if kv_lora_rank is above 0. head_dim is then the part without rotary positions.
  Count q_lora_rank = 0;
  Count kv_lora_rank = 0;
  Count rope_dim = 0;
  Count v_head_dim = 0;

  bool operator==(const Model&) const = default;
};

bool has_experts(const Model& model, Count layer);

/// Layers of one kind have the same tensors and do the same work. Kinds are small numbers from 0.
int layer_kind(const Model& model, Count layer);

Count parameter_count(const Model& model);

/// Forward and backward for one token, without recomputation: the numerator of MFU.
double training_flops_per_token(const Model& model, Count seq_len);

/// --model and the shape options.
std::span<const OptionSpec> model_option_specs();

/// Applies the shape options to `base`, or to a Llama if there is none, and validates the result.
Model make_model(const Options& options, std::optional<Model> base = std::nullopt);

/// The shape options from which `make_model` makes this model again.
Options options_of(const Model& model);

std::optional<Model> find_model_preset(std::string_view name);
std::vector<std::string_view> model_preset_names();

}  // namespace tutti
