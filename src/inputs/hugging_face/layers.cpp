#include "inputs/hugging_face/layers.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "model/model.hpp"

namespace tutti::hugging_face {
namespace {

/// States those settings that are keys of the block, but neither shape options nor at the block's default.
template <typename Body>
NamedBlock block_of(const Config& config, std::string_view name) {
  NamedBlock block{name, {.kind = std::string(Body::kind)}};
  const Body plain;
  Body::fields(plain, [&](std::string_view key, auto usual, auto... least) {
    if (!config.has(key) || find_spec(model_option_specs(), key) != nullptr) return;
    if constexpr (sizeof...(least) == 0) {
      if (config.is_on(key) != usual) block.spec.keys.set(key, usual ? "false" : "true");
    } else if (const Count value = config.count(key, least...); value != usual) {
      block.spec.keys.set(key, std::to_string(value));
    }
  });
  if (config.is_on("post_norm")) block.spec.keys.set("input_norm", "false");
  return block;
}

void state(NamedBlock& block, std::string_view key, Count value) { block.spec.keys.set(key, std::to_string(value)); }

/// As Transformers rounds it.
Count rotary_part(const Config& config, std::string_view factor, Count head_dim) {
  return static_cast<Count>(config.settings().number(factor, 0, 1).value_or(1) * static_cast<double>(head_dim));
}

NamedBlock attention_block(const Config& config, bool windowed = false, bool has_rotary = true) {
  NamedBlock block = block_of<AttentionBlock>(config, windowed ? "sliding" : has_rotary ? "full" : "nope");
  if (!windowed && config.count_or("sliding_window", 0) > 0) state(block, "sliding_window", 0);
  if (!has_rotary) {
    state(block, "rotary_dim", 0);
  } else if (config.has("rotary_factor")) {
    const Count head_dim = config.count_or("head_dim", config.count("hidden") / config.count("heads"));
    const Count rotary_dim = rotary_part(config, "rotary_factor", head_dim);
    block.spec.keys.erase("rotary_dim");
    if (rotary_dim != head_dim) state(block, "rotary_dim", rotary_dim);
  }
  return block;
}

/// A block with a recurrent state, whose type is that which vLLM takes from the config.
template <typename Body>
NamedBlock recurrent_block(const Config& config, std::string_view name) {
  constexpr std::string_view types[] = {"float32", "float16", "bfloat16", "auto"};
  NamedBlock block = block_of<Body>(config, name);
  if (config.settings().choice("state_dtype", types) == 0) block.spec.keys.set("fp32_state", "true");
  return block;
}

NamedBlock mamba_block(Config& config) {
  if (config.has("expand")) {
    const Count inner = config.count("expand") * config.count("hidden");
    const Count heads = config.count("mamba_heads");
    if (config.settings().text("mamba_head_dim") == "auto") config.derive("mamba_head_dim", inner / heads, "expand");
    if (heads * config.count("mamba_head_dim") != inner) {
      config.settings().reject("mamba_heads", fmt::format("heads of width {} must fill the expanded hidden size of {}",
                                                          config.count("mamba_head_dim"), inner));
    }
  }
  return recurrent_block<MambaBlock>(config, "mamba");
}

NamedBlock feed_forward_block(const Config& config, bool has_experts) {
  if (has_experts) config.count("top_k", 1, config.count("experts"));
  NamedBlock block = has_experts ? block_of<ExpertsBlock>(config, "moe") : block_of<MlpBlock>(config, "dense");
  if (config.is_on("parallel")) block.spec.keys.set("input_norm", "false");
  return block;
}

Count leading(const std::vector<bool>& layers, bool value) {
  return std::ranges::find(layers, !value) - layers.begin();
}

/// For each layer, whether the list gives it the second of two kinds. Empty if the file has no list.
std::vector<bool> second_kind(const Config& config, std::string_view name, std::string_view first,
                              std::string_view second) {
  const std::vector<std::size_t> kinds = config.kinds(name, {first, second}, config.layers());
  return {kinds.begin(), kinds.begin() + static_cast<std::ptrdiff_t>(std::min(kinds.size(), config.layers()))};
}

/// An empty list becomes true for all but every Nth layer.
std::vector<bool> listed_or_periodic(const Config& config, std::vector<bool> listed, std::string_view period) {
  for (std::size_t layer = listed.size(); layer < config.layers(); ++layer) {
    listed.push_back((static_cast<Count>(layer) + 1) % config.count(period) != 0);
  }
  return listed;
}

/// A list also sets the shorthand's rule that comes nearest to it.
std::vector<bool> windowed_layers(Config& config) {
  const bool is_switched_off = config.has("window_switch") && !config.is_on("use_sliding_window");
  if (is_switched_off || config.count_or("sliding_window", 0) == 0) {
    for (const std::string_view name : {"sliding_window", "full_attention_period"}) config.derive(name, 0, name);
    return std::vector<bool>(config.layers());
  }
  std::vector<bool> windowed = second_kind(config, "kinds", "full_attention", "sliding_attention");
  if (!windowed.empty()) {
    const Count first = leading(windowed, false);
    const auto next_full = std::find(windowed.begin() + first, windowed.end(), false);
    config.derive("full_attention_layers", first, "kinds");
    config.derive("full_attention_period", next_full == windowed.end() ? 0 : next_full - windowed.begin() + 1, "kinds");
    return windowed;
  }
  const Shape rules = layer_rules(config);
  const Count end = config.count_or("windows_end", rules.layers);
  for (Count layer = 0; layer < rules.layers; ++layer) windowed.push_back(layer < end && rules.has_window(layer));
  return windowed;
}

/// Likewise for the layers with experts.
std::vector<bool> sparse_layers(Config& config) {
  if (config.count_or("experts", 0) == 0) return std::vector<bool>(config.layers());
  if (config.has("n_shared_experts")) {
    const Count width = config.count("n_shared_experts", 0) * config.count("expert_ffn");
    config.derive("shared_expert_ffn", width, "n_shared_experts");
  }
  std::vector<bool> sparse = second_kind(config, "mlp_kinds", "dense", "sparse");
  if (config.has("moe_layers")) sparse = config.listed_layers("moe_layers");
  if (const Value* frequency = config.value("moe_layer_freq"); frequency != nullptr && sparse.empty()) {
    if (frequency->is_array()) {
      sparse = second_kind(config, "moe_layer_freq", "0", "1");
    } else {
      config.derive("expert_period", config.count("moe_layer_freq"), "moe_layer_freq");
      config.derive("expert_shift", config.count("moe_layer_freq") - 1, "moe_layer_freq");
    }
  }
  if (!sparse.empty()) {
    config.derive("dense_layers", leading(sparse, false), "layers");
    return sparse;
  }
  const std::vector<bool> dense = config.listed_layers("mlp_only_layers");
  if (config.has("mlp_only_layers")) config.derive("dense_layers", leading(dense, true), "mlp_only_layers");
  const Shape rules = layer_rules(config);
  for (const bool is_dense : dense) sparse.push_back(!is_dense && rules.has_experts(std::ssize(sparse)));
  return sparse;
}

/// Layers of `mixer(layer)` and an MLP or experts.
LayerList with_feed_forwards(Config& config, const auto& mixer) {
  LayerList list;
  for (const bool has_experts : sparse_layers(config)) {
    list.decoder.push_back({mixer(list.decoder.size()), feed_forward_block(config, has_experts)});
  }
  return list;
}

std::vector<bool> rotary_layers(const Config& config) {
  // Despite its name, the list has a 1 for each layer with rotary positions. An empty one stands for none.
  const Value* list = config.value("no_rope_layers");
  const bool is_listed = list != nullptr && *list != Value(Value::Array());
  return listed_or_periodic(config, is_listed ? second_kind(config, "no_rope_layers", "0", "1") : std::vector<bool>(),
                            "no_rope_period");
}

/// Gemma 4's global layers have heads of their own, which Transformers saves layer by layer.
void state_own_heads(const Config& config, std::size_t layer, bool is_global, NamedBlock& block) {
  const Value* per_layer = config.value("per_layer_config");
  if (per_layer == nullptr) {
    if (!is_global) return;
    state(block, "head_dim", config.count("global_head_dim"));
    if (config.is_on("global_keys_as_values") && config.has("global_kv_heads")) {
      state(block, "kv_heads", config.count("global_kv_heads"));
    }
    return;
  }
  for (const auto& [number, sizes] : per_layer->as_object(config.origin("per_layer_config"))) {
    if (parse_count(number) != static_cast<Count>(layer)) continue;
    const std::string origin = fmt::format("{}.{}", config.origin("per_layer_config"), number);
    for (const auto& [key, size] : sizes.as_object(origin)) {
      if (key != "head_dim" && key != "num_key_value_heads") {
        fail("{}.{} {}: only head_dim and num_key_value_heads may differ by layer", origin, key, size.to_text());
      }
      state(block, key == "head_dim" ? "head_dim" : "kv_heads", size.as_count(fmt::format("{}.{}", origin, key)));
    }
  }
}

/// Gemma 4's last layers may use earlier keys and values, and then have an MLP of twice the width.
void share_last_keys(const Config& config, LayerList& list) {
  const Count shared =
      config.has("kv_shared_layers") ? config.count("kv_shared_layers", 0, std::ssize(list.decoder) - 1) : 0;
  for (std::vector<NamedBlock>& blocks : std::span(list.decoder).last(static_cast<std::size_t>(shared))) {
    blocks.front().name = blocks.front().name == "sliding" ? "shared_sliding" : "shared_full";
    blocks.front().spec.keys.set("shared_kv", "true");
    if (!config.is_on("double_wide_mlp")) continue;
    state(blocks.back(), config.is_on("branch_norms") ? "shared_expert_ffn" : "ffn", 2 * config.count("ffn"));
  }
}

/// For each layer, whether it reuses an earlier layer's picks.
std::vector<bool> shared_indexers(const Config& config) {
  std::vector<bool> shared = second_kind(config, "indexer_types", "full", "shared");
  if (const Value* pattern = config.value("index_pattern"); pattern != nullptr && shared.empty()) {
    shared = pattern->is_string() ? second_kind(config, "index_pattern", "F", "S")
                                  : second_kind(config, "index_pattern", "full", "shared");
  }
  const Count period = std::max<Count>(config.count_or("index_period", 1), 1);
  while (shared.size() < config.layers()) {
    shared.push_back(std::max<Count>(std::ssize(shared) + 1 - config.count_or("index_offset", 0), 0) % period != 0);
  }
  return shared;
}

void drop_keys(NamedBlock& block, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) block.spec.keys.erase(key);
}

}  // namespace

Shape layer_rules(const Config& config) {
  return {.layers = config.count("layers", 1, max_layers),
          .sliding_window = config.count_or("sliding_window", 0),
          .full_attention_period = config.count_or("full_attention_period", 0),
          .full_attention_layers = config.count_or("full_attention_layers", 0),
          .experts = config.count_or("experts", 0),
          .dense_layers = config.count_or("dense_layers", 0),
          .expert_period = config.has("expert_period") ? config.count("expert_period") : 1,
          .expert_shift = config.count_or("expert_shift", 0)};
}

LayerList llama_layers(Config& config) {
  const std::vector<bool> windowed = windowed_layers(config);
  return with_feed_forwards(config, [&](std::size_t layer) { return attention_block(config, windowed[layer]); });
}

LayerList cohere2_layers(Config& config) {
  const std::vector<bool> windowed = windowed_layers(config);
  const bool all_rotary = config.count("sliding_window", 0) == 0 && config.is_on("rotary_without_window");
  return with_feed_forwards(config, [&](std::size_t layer) {
    return attention_block(config, windowed[layer], windowed[layer] || all_rotary);
  });
}

LayerList smollm3_layers(Config& config) {
  const std::vector<bool> rotary = rotary_layers(config);
  const std::vector<bool> windowed = windowed_layers(config);
  return with_feed_forwards(config, [&](std::size_t layer) {
    return attention_block(config, windowed[layer] && (config.has("kinds") || !rotary[layer]), rotary[layer]);
  });
}

LayerList llama4_layers(Config& config) {
  const std::vector<bool> rotary = rotary_layers(config);
  const std::vector<bool> chunked = second_kind(config, "kinds", "full_attention", "chunked_attention");
  return with_feed_forwards(config, [&](std::size_t layer) {
    NamedBlock block = attention_block(config, false, rotary[layer]);
    if (!rotary[layer]) drop_keys(block, {"qk_l2_norm"});
    if (!(chunked.empty() ? rotary : chunked)[layer]) drop_keys(block, {"attention_chunk"});
    if (block.spec.keys.has("attention_chunk")) block.name = "chunked";
    return block;
  });
}

LayerList gemma4_layers(Config& config) {
  if (config.is_on("branch_norms")) {
    for (const std::string_view name : {"experts", "expert_ffn"}) config.count(name);
  } else {
    config.derive("experts", 0, "branch_norms");
  }
  std::vector<bool> windowed = windowed_layers(config);
  windowed.back() = false;
  LayerList list = with_feed_forwards(config, [&](std::size_t layer) {
    NamedBlock block = attention_block(config, windowed[layer]);
    state_own_heads(config, layer, !windowed[layer], block);
    if (windowed[layer]) return block;
    if (config.is_on("global_keys_as_values")) block.spec.keys.set("keys_as_values", "true");
    const Count head_dim = config.count("head_dim");
    const Count own = parse_count(block.spec.keys.text("head_dim").value_or("")).value_or(head_dim);
    state(block, "rotary_dim", rotary_part(config, "global_rotary_factor", own));
    return block;
  });
  share_last_keys(config, list);
  if (config.count_or("input_width", 0) == 0) return list;
  NamedBlock input = block_of<LayerInputBlock>(config, "input");
  input.spec.keys.set("input_norm", "false");
  for (std::vector<NamedBlock>& blocks : list.decoder) blocks.push_back(input);
  return list;
}

LayerList deepseek_layers(Config& config) {
  if (!config.has("v_head_dim")) config.derive("v_head_dim", config.count("hidden") / config.count("heads"), "hidden");
  const NamedBlock full = block_of<LatentAttentionBlock>(config, "full");
  NamedBlock reusing{"shared", full.spec};
  drop_keys(reusing, {"index_heads", "index_head_dim"});
  const std::vector<bool> shared = shared_indexers(config);
  LayerList list = with_feed_forwards(config, [&](std::size_t layer) { return shared[layer] ? reusing : full; });
  list.mtp = {{full, list.decoder.back().back()}};
  return list;
}

LayerList deepseek_v4_layers(Config& config) {
  config.count("residual_streams", 2);  // Transformers would build hyper-connections for one stream too.
  if (config.has("rotary_factor") || !config.has("rotary_dim")) {
    const Count head_dim = config.count("head_dim");
    const Count part = config.has("rotary_factor") ? rotary_part(config, "rotary_factor", head_dim) : head_dim / 8;
    config.derive("rotary_dim", part, "head_dim");
  }
  std::array<NamedBlock, 3> mixers{block_of<CompressedAttentionBlock>(config, "sliding"),
                                   block_of<CompressedAttentionBlock>(config, "csa"),
                                   block_of<CompressedAttentionBlock>(config, "hca")};
  auto& [sliding, sparse, heavy] = mixers;
  state(sparse, "compress_ratio", config.count("csa_ratio"));
  state(heavy, "compress_ratio", config.count("hca_ratio"));
  for (NamedBlock* block : {&sliding, &heavy}) drop_keys(*block, {"index_top_k", "index_heads", "index_head_dim"});

  const std::size_t layers = config.layers();
  std::vector<std::size_t> kinds = config.kinds(
      "kinds", {"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"}, layers);
  if (kinds.empty()) kinds = config.kinds("compress_ratios", {"0", "4", "128"}, layers);
  while (kinds.size() < layers) kinds.push_back(kinds.size() > 2 && kinds.size() % 2 == 1 ? 1 : 2);
  std::vector<bool> hashed = second_kind(config, "router_kinds", "moe", "hash_moe");
  while (hashed.size() < layers) hashed.push_back(std::ssize(hashed) < config.count("hash_layers", 0));

  const NamedBlock experts = feed_forward_block(config, true);
  NamedBlock by_token{"hash", experts.spec};  // A table of the tokens picks the experts, and needs no balancing.
  by_token.spec.keys.set("router_bias", "false");
  by_token.spec.keys.set("hash_routing", "true");
  // The ratio of the layer for multi-token prediction follows the others'.
  LayerList list{.mtp = {{kinds.size() > layers ? mixers.at(kinds[layers]) : sliding, experts}}};
  for (std::size_t layer = 0; layer < layers; ++layer) {
    list.decoder.push_back({mixers.at(kinds[layer]), hashed[layer] ? by_token : experts});
  }
  return list;
}

LayerList qwen3_next_layers(Config& config) {
  const std::vector<bool> is_linear =
      listed_or_periodic(config, second_kind(config, "kinds", "full_attention", "linear_attention"), "linear_period");
  const NamedBlock linear = recurrent_block<LinearAttentionBlock>(config, "linear");
  const NamedBlock full = attention_block(config);
  LayerList list = with_feed_forwards(config, [&](std::size_t layer) { return is_linear[layer] ? linear : full; });
  list.mtp = {{full, list.decoder.back().back()}};
  return list;
}

LayerList bamba_layers(Config& config) {
  std::vector<bool> attends = second_kind(config, "kinds", "linear_attention", "full_attention");
  if (attends.empty()) attends = config.listed_layers("attention_layers");
  const bool has_rotary = config.settings().text("position_embedding") == "rope";
  return with_feed_forwards(config, [&](std::size_t layer) {
    return attends[layer] ? attention_block(config, false, has_rotary) : mamba_block(config);
  });
}

LayerList mamba2_layers(Config& config) { return {.decoder{config.layers(), {mamba_block(config)}}}; }

LayerList nemotron_h_layers(Config& config) {
  enum Kind : std::uint8_t { mamba, attention, mlp, moe };
  const auto read = [&](std::string_view list, std::string_view pattern, std::vector<std::size_t> usual) {
    std::vector<std::size_t> kinds = config.kinds(list, {"linear_attention", "full_attention", "mlp", "moe"}, 1);
    if (kinds.empty()) kinds = config.kinds(pattern, {"M", "*", "-", "E"}, 1);
    std::vector<std::vector<NamedBlock>> layers;
    for (const std::size_t kind : kinds.empty() ? usual : kinds) {
      if (kind == moe && config.is_on("mlp_bias")) {
        config.settings().reject("mlp_bias", "tutti has no block with biases in the shared expert alone");
      }
      layers.push_back({kind == mamba       ? mamba_block(config)
                        : kind == attention ? NamedBlock{"full", attention_block(config, false, false).spec}
                                            : feed_forward_block(config, kind == moe)});
    }
    return layers;
  };
  LayerList list{read("kinds", "pattern", {mamba, moe, attention, mlp})};
  if (config.count_or("mtp_depth", 0) > 0) list.mtp = read("mtp_kinds", "mtp_letters", {attention, moe});
  config.derive("layers", std::ssize(list.decoder), "kinds");
  return list;
}

}  // namespace tutti::hugging_face
