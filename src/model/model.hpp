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

/// How Transformers' code for the model names, fuses and orders its tensors.
enum class ModuleLayout : std::uint8_t {
  llama,
  experts_first,  ///< Llama's, but the experts are registered before their router.
  phi3,           ///< Query, key and value are one matrix, as are gate and up.
  gpt2,           ///< Query, key and value are one matrix, matrices are stored as (in, out), and norms come first.
};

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
  bool bias = false;      ///< On the attention's output.
  bool mlp_bias = false;  ///< As an option, it follows `bias` unless it is given.
  bool qk_norm = false;
  bool sandwich_norms = false;  ///< The outputs of attention and of the MLP are normalised too.
  ModuleLayout module_layout = ModuleLayout::llama;

  Count sliding_window = 0;
  Count full_attention_period = 0;  ///< Above 0: the last of every so many layers has no window.
  Count full_attention_layers = 0;  ///< Leading layers without the window.

  Count experts = 0;  ///< 0 for a dense model.
  Count top_k = 0;
  Count expert_ffn = 0;
  Count shared_expert_ffn = 0;  ///< The width of all shared experts together.
  bool shared_expert_gate = false;
  bool router_bias = false;  ///< A balancing term per expert: a buffer, not a parameter.
  Count dense_layers = 0;    ///< Leading layers without experts.
  Count expert_period = 1;   ///< One of every so many layers has experts.
  Count expert_shift = 0;    ///< That one comes so many layers before the last of its period.

  // Multi-head latent attention, on if kv_lora_rank is above 0. head_dim is then the part without rotary positions.
  Count q_lora_rank = 0;
  Count kv_lora_rank = 0;
  Count rope_dim = 0;
  Count v_head_dim = 0;

  bool latent_attention() const { return kv_lora_rank > 0; }
  /// Of one head's queries and keys.
  Count qk_dim() const { return head_dim + rope_dim; }
  /// Of one head's values.
  Count v_dim() const { return latent_attention() ? v_head_dim : head_dim; }

  bool operator==(const Model&) const = default;
};

bool has_experts(const Model& model, Count layer);

/// The keys that a query of this layer sees at most, or 0 if it sees all before it.
Count attention_window(const Model& model, Count layer);

/// The share of query-key pairs that a causal mask with this window leaves.
double visible_share(Count window, Count seq_len);

inline constexpr int layer_kinds = 4;

/// Layers of one kind have the same tensors and do the same work. Kinds lie below `layer_kinds`.
int layer_kind(const Model& model, Count layer);

Count parameter_count(const Model& model);
/// Without the experts that one token is not routed to.
Count active_parameter_count(const Model& model);

/// Forward and backward for one token, without recomputation: the numerator of MFU. It counts the matrix products, and
/// of attention only what the mask leaves.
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
