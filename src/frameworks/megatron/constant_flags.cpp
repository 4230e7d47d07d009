#include "frameworks/megatron/constant_flags.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "frameworks/configs.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "model/constants.hpp"

namespace tutti::megatron {
namespace {

/// A number of a formula, and the flag that holds it.
struct NumberFlag {
  std::string_view key;
  std::string_view flag;
};

constexpr NumberFlag llama3_flags[] = {{"factor", "rope_scaling_factor"}};
constexpr NumberFlag linear_flags[] = {{"factor", "rotary_seq_len_interpolation_factor"}};
// Latent attention reads only the first three.
constexpr NumberFlag yarn_flags[] = {
    {"factor", "rotary_scaling_factor"},  {"mscale", "mscale"},
    {"mscale_all_dim", "mscale_all_dim"}, {"original_max_position_embeddings", "yarn_original_max_position_embeddings"},
    {"beta_fast", "yarn_beta_fast"},      {"beta_slow", "yarn_beta_slow"}};
constexpr NumberFlag activation_flags[] = {{"limit", "activation_func_clamp_value"}, {"offset", "glu_linear_offset"}};
constexpr NumberFlag routing_flags[] = {{"scale", "moe_router_topk_scaling_factor"}};

constexpr std::string_view held_constant_flags = R"(
  rotary_base norm_epsilon layernorm_epsilon use_rope_scaling rope_scaling_factor rotary_seq_len_interpolation_factor
  rope_type rotary_scaling_factor mscale mscale_all_dim yarn_* squared_relu activation_func_clamp_value
  glu_linear_offset moe_router_score_function moe_router_pre_softmax moe_router_topk_scaling_factor)";

/// Megatron's and its forks', which change what the model computes and have no option of their own.
constexpr std::string_view other_constant_flags = R"(
  apply_layernorm_1p rotary_interleaved apply_residual_connection_post_layernorm openai_gelu moe_apply_probs_on_input
  rope_scaling_type use_glm_rope add_rmsnorm_offset gelu_tanh norm_topk_prob input_embeds_norm query_pre_attn_scalar
  *_multiplier_scale input_embeddings_multiplier xielu xiprelu xiprelup)";

std::string other_constants_in(const Options& flags) {
  std::vector<std::string> others;
  for (const Options::Entry& flag : flags.entries()) {
    const bool is_other = flag.name == "position_embedding_type" ? flag.value == "alibi" || flag.value == "none"
                                                                 : is_listed<other_constant_flags>(flag.name);
    if (is_other && flag.value != "false")
      others.push_back(flag_of(flag.name) + (flag.value == "true" ? "" : " " + flag.value));
  }
  return join(others, ", ");
}

std::span<const NumberFlag> flags_of_scaling(std::string_view name, bool latent) {
  if (name == "yarn") return std::span(yarn_flags).first(latent ? 3 : std::size(yarn_flags));
  if (latent) return {};
  return name == "llama3" ? std::span(llama3_flags) : name == "linear" ? linear_flags : std::span<const NumberFlag>();
}

/// A value from outside a script is no number, and is passed over.
std::optional<double> number_in(const Options& flags, std::string_view flag) {
  return parse_number(flags.text(flag).value_or(""));
}

Formula formula_in(const Options& flags, Formula formula, std::span<const NumberFlag> numbers) {
  for (const auto& [key, flag] : numbers) {
    if (const auto number = number_in(flags, flag)) formula.numbers[std::string(key)] = *number;
  }
  return formula;
}

Formula scaling_in(const Options& flags) {
  const bool latent = flags.text("multi_latent_attention") == "true";
  Formula scaling{"none"};
  if (latent ? flags.text("rope_type") != "rope" && number_in(flags, "rotary_scaling_factor") > 1
             : flags.text("position_embedding_type") == "yarn") {
    scaling.name = "yarn";
    if (flags.text("yarn_correction_range_round_to_int") == "false") scaling.numbers["truncate"] = 0;
  } else if (!latent && flags.text("use_rope_scaling") == "true") {
    scaling = {"llama3", {{"factor", 8}}};
  } else if (!latent && number_in(flags, linear_flags[0].flag) > 1) {
    scaling.name = "linear";
  }
  return formula_in(flags, scaling, flags_of_scaling(scaling.name, latent));
}

void add_numbers(Options& flags, const Formula& formula, std::span<const NumberFlag> numbers) {
  for (const auto& [key, flag] : numbers) {
    if (formula[key] != Formula{}[key]) flags.set(flag, fmt::format("{}", formula[key]));
  }
}

void add_rotary_flags(Options& flags, const Model& model, const ModelConstants& constants) {
  const bool latent = model.find<LatentAttentionBlock>() != nullptr;
  Formula scaling = constants.rope_scaling;
  if (model.options.has("rope_theta")) flags.set("rotary_base", std::to_string(std::llround(constants.rope_theta)));
  if (latent) flags.set("rope_type", scaling.name == "yarn" ? "yarn" : "rope");
  if (!latent) {
    if (scaling.name == "yarn") flags.set("position_embedding_type", "yarn");
    if (scaling.name == "yarn" && scaling["truncate"] == 0) flags.set("yarn_correction_range_round_to_int", "false");
    if (scaling.name == "llama3") flags.set("use_rope_scaling", "true");
    if (scaling.name == "linear") scaling.numbers["factor"] = std::round(scaling["factor"]);
  }
  add_numbers(flags, scaling, flags_of_scaling(scaling.name, latent));
}

}  // namespace

bool is_constant_flag(std::string_view name) {
  return is_listed<held_constant_flags>(name) || is_listed<other_constant_flags>(name);
}

void translate_constants(const Options& flags, Options& options) {
  const auto on = [&](std::string_view flag) { return flags.text(flag) == "true"; };
  const auto put = [&](std::string_view option, std::string_view flag) {
    const auto entry = std::ranges::find(flags.entries(), flag, &Options::Entry::name);
    if (number_in(flags, flag) > 0) options.set(option, entry->value, entry->origin);
  };
  put("rope_theta", "rotary_base");
  put("norm_eps", "norm_epsilon");
  put("norm_eps", "layernorm_epsilon");
  if (const Formula scaling = scaling_in(flags); scaling.name != "none") options.set("rope_scaling", scaling.spelled());

  const Formula activation = formula_in(flags,
                                        {on("squared_relu")  ? "relu2"
                                         : on("quick_geglu") ? "quick_gelu"
                                                             : "silu"},
                                        activation_flags);
  if (activation != Formula{"silu"}) options.set("activation", activation.spelled());

  const std::string_view scores = flags.text("moe_router_score_function").value_or("softmax");
  Formula routing = formula_in(
      flags, {scores == "sigmoid" || scores == "sqrtsoftplus" ? std::string(scores) : "softmax"}, routing_flags);
  if (routing.name == "softmax" ? on("moe_router_pre_softmax") : flags.text("moe_router_topk") == "1")
    routing.numbers["normalize"] = 0;
  if (routing != Formula{"softmax"}) options.set("routing", routing.spelled());
  if (const std::string others = other_constants_in(flags); !others.empty()) options.set("other_constants", others);
}

Options constant_flags(const Model& model, Warnings& warnings) {
  const ModelConstants wanted = constants_of(model);
  const auto* mlp = model.find<MlpBlock>();
  const auto* experts = model.find<ExpertsBlock>();
  const bool gated = mlp != nullptr ? mlp->gated : experts != nullptr && experts->gated;
  Options flags{{"position_embedding_type", model.positions > 0 ? "learned_absolute" : "rope"}};
  if (model.positions == 0) add_rotary_flags(flags, model, wanted);
  if (model.options.has("norm_eps")) flags.set("norm_epsilon", fmt::format("{}", wanted.norm_eps));

  const bool is_gelu = contains(wanted.activation.name, "gelu");
  if (gated) flags.set(is_gelu ? "quick_geglu" : "swiglu", "true");
  if (gated) add_numbers(flags, wanted.activation, activation_flags);
  if (!gated && wanted.activation.name == "relu2") flags.set("squared_relu", "true");

  if (experts != nullptr) {
    const Formula& routing = wanted.routing;
    // The bias needs scores that stand alone, and top-1 a softmax over all experts.
    if (routing.name == "sqrtsoftplus" || routing.name == "sigmoid" || experts->router_bias) {
      flags.set("moe_router_score_function", routing.name == "sqrtsoftplus" ? routing.name : "sigmoid");
    } else if (routing["normalize"] == 0 || experts->top_k == 1) {
      flags.set("moe_router_pre_softmax", "true");
    }
    add_numbers(flags, routing, routing_flags);
  }

  Options read = flags;
  if (model.find<LatentAttentionBlock>() != nullptr) read.set("multi_latent_attention", "true");
  if (experts != nullptr) read.set("moe_router_topk", std::to_string(experts->top_k));
  Model written = model;
  written.options = {{"routing", "softmax"}};
  // Its plain GELU is the tanh form where it is fused with a bias, and otherwise exact.
  if (!gated && wanted.activation == Formula{"gelu_tanh"}) written.options.set("activation", "gelu_tanh");
  translate_constants(read, written.options);
  warn_of_lost_constants(model, constants_of(written), "Megatron's flags", warnings);
  if (flags.has("use_rope_scaling") && wanted.rope_scaling["factor"] != 8) {
    warnings.add(
        "pretrain_gpt.py of Megatron 0.19 takes 8 whatever --rope-scaling-factor says; there, set "
        "model_cfg.rope_scaling_factor = args.rope_scaling_factor");
  }
  return flags;
}

}  // namespace tutti::megatron
