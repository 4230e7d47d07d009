#include "frameworks/megatron/script/layer_flags.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "frameworks/megatron/flag_names.hpp"
#include "frameworks/megatron/patterns.hpp"
#include "model/shape.hpp"

// Names, defaults and meanings are those of Megatron Core 0.21's TransformerConfig.

namespace tutti::megatron {
namespace {

constexpr std::string_view layer_flag_names = R"(
  softmax_type attention_output_gate qk_l2_norm rotary_percent no_rope_freq moe_latent_size
  experimental_attention_variant linear_attention_freq linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
  linear_num_key_heads linear_num_value_heads dsa_indexer_n_heads dsa_indexer_head_dim dsa_indexer_topk
  dsa_indexer_topk_freq dsa_kernel_backend dsa_indexer_loss_coeff dsa_indexer_use_sparse_loss)";

enum class Variant : std::uint8_t { none, gated_delta_net, sparse };

Variant variant_of(const Options& flags) {
  constexpr std::string_view flag = "experimental_attention_variant";
  const auto name = flags.text(flag);
  if (!name) return Variant::none;
  if (name == "gdn" || name == "gated_delta_net") return Variant::gated_delta_net;
  if (name != "dsa") flags.reject(flag, "tutti reads only gdn and dsa; describe another with --layer-types");
  return Variant::sparse;
}

bool has_sinks(const Options& flags) {
  // The offset of off-by-one is a constant.
  constexpr std::string_view types[] = {"vanilla", "off-by-one", "learnable"};
  return flags.choice("softmax_type", types) == 2;
}

bool needs_listing(const Options& flags) {
  const auto on = [&](std::string_view flag) { return flags.toggle(flag).value_or(false); };
  const auto is_list = [&](std::string_view flag) { return flags.has(flag) && !parse_count(*flags.text(flag)); };
  const auto experts = is_list("moe_layer_freq") ? expand_layer_pattern(*flags.text("moe_layer_freq")) : std::nullopt;
  return has_sinks(flags) || variant_of(flags) != Variant::none || on("attention_output_gate") || on("qk_l2_norm") ||
         flags.number("rotary_percent", 0, 1).value_or(1) < 1 || flags.has("no_rope_freq") ||
         flags.has("moe_latent_size") || is_list("window_attn_skip_freq") || (experts && !find_expert_rule(*experts));
}

class LayerLister {
 public:
  LayerLister(const Options& flags, const Shape& shape)
      : flags_(flags),
        shape_(shape),
        variant_(variant_of(flags)),
        experts_(digits("moe_layer_freq")),
        windows_(digits("window_attn_skip_freq")),
        linear_(digits("linear_attention_freq")),
        no_rope_(digits("no_rope_freq")) {
    if (variant_ == Variant::gated_delta_net) require("linear_attention_freq");
    if (variant_ == Variant::sparse && shape.kv_lora_rank == 0) {
      flags.reject("experimental_attention_variant", "needs --multi-latent-attention");
    }
  }

  void add_to(Options& options, const std::string& origin) const {
    std::vector<std::string> types;
    std::vector<std::string> names;
    for (Count layer = 0; layer < shape_.layers; ++layer) {
      const Block first = mixer(layer);
      const Block second = feed_forward(layer);
      const std::string& name = names.emplace_back(fmt::format("{}_{}", first.name, second.name));
      std::string type = fmt::format("{}: {} + {}", name, first.text, second.text);
      if (std::ranges::count(types, type) == 0) types.push_back(std::move(type));
    }
    options.set("layer_types", join(types, "; "), origin);
    options.set("layer_pattern", spell_layer_pattern(names), origin);
  }

 private:
  struct Block {
    std::string name;
    std::string text;
  };

  bool on(std::string_view flag) const { return flags_.toggle(flag).value_or(false); }
  Count size(std::string_view flag, Count otherwise) const {
    return flags_.count(flag, 1, max_width).value_or(otherwise);
  }
  void require(std::string_view flag) const {
    if (!flags_.has(flag)) flags_.reject("experimental_attention_variant", "needs " + flag_of(flag));
  }

  /// One for each layer, or none without the flag. A number N marks the first of every N layers for experts and the
  /// last for no rotary positions, and all but the last for windows and linear attention.
  std::string digits(std::string_view flag) const {
    const auto text = flags_.text(flag);
    if (!text) return {};
    if (!parse_count(*text)) {
      const auto listed = expand_layer_pattern(*text);
      if (!listed) flags_.reject(flag, "must be a number or a list such as ([0]*3+[1]*58)");
      if (std::ssize(*listed) != shape_.layers) {
        flags_.reject(flag, fmt::format("lists {} layers, but the model has {}", listed->size(), shape_.layers));
      }
      return *listed;
    }
    const Count period = *flags_.count(flag);
    std::string marks;
    for (Count layer = 0; layer < shape_.layers; ++layer) {
      const bool is_last = (layer + 1) % period == 0;
      const bool marked = flag == "moe_layer_freq" ? layer % period == 0 : is_last == (flag == "no_rope_freq");
      marks += marked ? '1' : '0';
    }
    return marks;
  }

  static bool is_marked(const std::string& marks, Count layer) {
    return !marks.empty() && marks[static_cast<std::size_t>(layer)] == '1';
  }

  Block mixer(Count layer) const {
    if (variant_ == Variant::gated_delta_net && is_marked(linear_, layer)) {
      return {"linear", fmt::format("linear_attention key_heads={} value_heads={} key_head_dim={} value_head_dim={} "
                                    "conv_kernel={}",
                                    size("linear_num_key_heads", 16), size("linear_num_value_heads", 32),
                                    size("linear_key_head_dim", 128), size("linear_value_head_dim", 128),
                                    size("linear_conv_kernel_dim", 4))};
    }
    const bool has_window = shape_.has_window(layer) && (windows_.empty() || is_marked(windows_, layer));
    Block block = shape_.kv_lora_rank > 0 ? latent_attention() : attention(layer);
    block.name.insert(0, has_window ? "sliding" : "full");
    if (!has_window && shape_.sliding_window > 0) block.text += " sliding_window=0";
    return block;
  }

  Block attention(Count layer) const {
    Block block{"", "attention"};
    if (has_sinks(flags_)) block.text += " sinks=true";
    if (on("attention_output_gate")) block.text += " output_gate=true";
    if (on("qk_l2_norm")) block.text += " qk_l2_norm=true qk_norm=false";
    if (is_marked(no_rope_, layer)) return {"_nope", block.text + " rotary_dim=0"};
    const double share = flags_.number("rotary_percent", 0, 1).value_or(1);
    if (share < 1 && shape_.positions == 0) {
      block.text += fmt::format(" rotary_dim={}", static_cast<Count>(static_cast<double>(shape_.head_dim) * share));
    }
    return block;
  }

  Block latent_attention() const {
    const std::pair<bool, std::string_view> of_plain_attention[] = {
        {on("attention_output_gate"), "attention_output_gate"},
        {on("qk_l2_norm"), "qk_l2_norm"},
        {!no_rope_.empty(), "no_rope_freq"},
        {has_sinks(flags_), "softmax_type"}};
    for (const auto& [asked, flag] : of_plain_attention) {
      if (asked) flags_.reject(flag, "is not modelled with --multi-latent-attention");
    }
    if (variant_ != Variant::sparse) return {"", "latent_attention"};
    for (const std::string_view flag : {"dsa_indexer_topk", "dsa_indexer_n_heads", "dsa_indexer_head_dim"})
      require(flag);
    if (size("dsa_indexer_topk_freq", 1) > 1) {
      flags_.reject("dsa_indexer_topk_freq", "is not read; describe layers that share an indexer with --layer-types");
    }
    return {"",
            fmt::format("latent_attention index_top_k={} index_heads={} index_head_dim={}", size("dsa_indexer_topk", 0),
                        size("dsa_indexer_n_heads", 0), size("dsa_indexer_head_dim", 0))};
  }

  Block feed_forward(Count layer) const {
    if (!shape_.has_experts(layer) || !(experts_.empty() || is_marked(experts_, layer))) return {"dense", "mlp"};
    Block block{"moe", "experts"};
    // The router has a bias whenever the other linears do.
    if (shape_.mlp_bias) block.text += " router_logit_bias=true";
    if (const Count latent = size("moe_latent_size", 0); latent > 0)
      block.text += fmt::format(" latent_size={}", latent);
    return block;
  }

  const Options& flags_;
  const Shape& shape_;
  Variant variant_;
  std::string experts_;
  std::string windows_;
  std::string linear_;
  std::string no_rope_;
};

}  // namespace

bool is_layer_flag(std::string_view name) { return is_listed<layer_flag_names>(name); }

Options take_layer_flags(Options& flags) {
  const bool lists = needs_listing(flags);
  Options taken;
  for (const Options::Entry& flag : flags.entries()) {
    if (is_layer_flag(flag.name) ||
        (lists && (flag.name == "moe_layer_freq" || flag.name == "window_attn_skip_freq"))) {
      taken.add(flag.name, flag.value, flag.origin);
    }
  }
  for (const Options::Entry& flag : taken.entries()) flags.erase(flag.name);
  return taken;
}

void warn_of_sparse_attention(const Options& layer_flags, Warnings& warnings) {
  if (variant_of(layer_flags) != Variant::sparse) return;
  const std::string_view backend = layer_flags.text("dsa_kernel_backend").value_or("none");
  if (backend != "tilelang" && backend != "cudnn") {
    warnings.leave_out(
        "--dsa-kernel-backend",
        fmt::format("--dsa-kernel-backend {} is not modelled: the figures are for tilelang or cudnn, and without "
                    "those the job takes far more time and memory",
                    backend));
  }
  if (layer_flags.number("dsa_indexer_loss_coeff").value_or(0) <= 0 ||
      layer_flags.toggle("dsa_indexer_use_sparse_loss") != true) {
    warnings.leave_out("--dsa-indexer-loss-coeff",
                       "the figures are for an indexer that is trained by --dsa-indexer-loss-coeff with "
                       "--dsa-indexer-use-sparse-loss");
  }
}

void list_layers(const Options& layer_flags, const Options& given, Options& options) {
  if (!needs_listing(layer_flags) || given.has("model") || given.has("layer_types")) return;
  const auto beneath_given = [&] {
    Options all = given;
    all.fill_from(options);
    return all;
  };
  const Shape shape = read_shape(beneath_given(), {});
  const std::string_view script = text_before(layer_flags.entries().front().origin, ": --");
  LayerLister(layer_flags, shape).add_to(options, fmt::format("{}: the layers that its flags list", script));
  const Model model = make_model(beneath_given(), std::nullopt, UnusedOptions::drop);
  for (const OptionSpec& spec : model_option_specs()) {
    if (!model.options.has(spec.name)) options.erase(spec.name);
  }
}

}  // namespace tutti::megatron
