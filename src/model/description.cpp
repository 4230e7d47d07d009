#include "model/description.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace tutti {
namespace {

std::string word_for(const BlockBody& body) {
  const auto* latent = std::get_if<LatentAttentionBlock>(&body);
  if (latent != nullptr && latent->indexer.top_k > 0) return "sparse attention";
  if (std::holds_alternative<MambaBlock>(body)) return "Mamba";
  if (std::holds_alternative<MlpBlock>(body)) return "MLP";
  return std::holds_alternative<ExpertsBlock>(body) ? "MoE" : replace_all(kind_of(body), "_", " ");
}

/// A layer is called after the blocks that mix its tokens, if it has any.
std::string label_of(const Layer& layer) {
  const bool mixes = !std::ranges::all_of(layer, is_feed_forward);
  std::vector<std::string> words;
  for (const ResidualBlock& block : layer) {
    if (!mixes || !is_feed_forward(block)) words.push_back(word_for(block.body));
  }
  return join(words, "/");
}

std::vector<std::string_view> kinds_in(const Layer& layer) {
  std::vector<std::string_view> kinds;
  for (const ResidualBlock& block : layer) kinds.push_back(kind_of(block.body));
  return kinds;
}

bool has_kind(const Model& model, std::string_view kind) {
  const auto is_in = [&](const Layer& layer) { return std::ranges::count(kinds_in(layer), kind) > 0; };
  return std::ranges::any_of(model.decoder.types, is_in) || std::ranges::any_of(model.mtp.stack.types, is_in);
}

/// Those that bear on training.
std::vector<std::string> keys_of(const ResidualBlock& block) {
  std::vector<std::string> keys;
  const auto add = [&](std::string_view key, auto value, auto... /*least*/) {
    if (key != "fp32_state") keys.push_back(fmt::format("{}={}", key, value));
  };
  std::visit([&]<typename Body>(const Body& body) { Body::fields(body, add); }, block.body);
  add("input_norm", block.input_norm);
  add("output_norm", block.output_norm);
  return keys;
}

std::vector<std::string> keys_of(const Model& model) {
  return {fmt::format("residual_streams={}", model.residual_streams),
          fmt::format("mtp_layers={}", model.mtp.depth),
          fmt::format("layers={}", model.layers()),
          fmt::format("hidden={}", model.hidden),
          fmt::format("vocab={}", model.vocab),
          fmt::format("positions={}", model.positions),
          fmt::format("tied_embeddings={}", model.tied_embeddings),
          fmt::format("head_bias={}", model.head_bias),
          fmt::format("capped_logits={}", model.capped_logits),
          fmt::format("norm={}", model.norm == Norm::rms ? "rms" : "layer")};
}

template <typename Keyed>
std::optional<std::string> first_other_key(const Keyed& wanted, const Keyed& found) {
  const std::vector<std::string> keys = keys_of(wanted);
  const auto key = std::ranges::mismatch(keys, keys_of(found)).in1;
  return key == keys.end() ? std::nullopt : std::optional(*key);
}

std::optional<std::string> lost_in_layer(const Layer& wanted, const Layer& found, Count number) {
  if (kinds_in(wanted) != kinds_in(found)) {
    return fmt::format("layer {} of {}{}", number, join(kinds_in(wanted), " + "), wanted.size() == 1 ? " alone" : "");
  }
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    if (const auto key = first_other_key(wanted[at], found[at])) {
      return fmt::format("{} in the {} of layer {}", *key, kind_of(wanted[at].body), number);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string layers_text(const Model& model) {
  std::vector<std::string> labels;
  std::vector<Count> counts;
  for (std::size_t type = 0; type < model.decoder.types.size(); ++type) {
    const std::string label = label_of(model.decoder.types[type]);
    const auto at = static_cast<std::size_t>(std::ranges::find(labels, label) - labels.begin());
    if (at == labels.size()) {
      labels.push_back(label);
      counts.push_back(0);
    }
    counts[at] += std::ranges::count(model.decoder.layers, type);
  }
  const std::string_view noun = model.layers() == 1 ? "layer" : "layers";
  if (!model.options.has("layer_types") || labels == std::vector<std::string>{"attention"}) {
    return fmt::format("{} {}", model.layers(), noun);
  }
  for (std::size_t at = 0; at < labels.size(); ++at) labels[at] = fmt::format("{} {}", counts[at], labels[at]);
  return fmt::format("{} {}", join(labels, " + "), noun);
}

std::string experts_text(const Model& model) {
  std::vector<std::string> shares;
  model.for_each<ExpertsBlock>([&](const ExpertsBlock& block) {
    std::string share = fmt::format("{} of {}", block.top_k, block.experts);
    if (std::ranges::count(shares, share) == 0) shares.push_back(std::move(share));
  });
  return shares.empty() ? "" : join(shares, " or ") + " experts";
}

std::optional<std::string> first_lost_feature(const Model& model, const Model& other) {
  for (const Layer& layer : model.decoder.types) {
    for (const std::string_view kind : kinds_in(layer)) {
      if (!has_kind(other, kind)) return fmt::format("{} blocks", kind);
    }
  }
  if (auto key = first_other_key(model, other)) return key;
  for (Count layer = 0; layer < model.layers(); ++layer) {
    if (model.decoder[layer] == other.decoder[layer]) continue;
    if (auto lost = lost_in_layer(model.decoder[layer], other.decoder[layer], layer)) return lost;
  }
  const Stack& mtp = model.mtp.stack;
  bool keeps_mtp = mtp.size() == other.mtp.stack.size();
  for (Count layer = 0; keeps_mtp && layer < mtp.size(); ++layer)
    keeps_mtp = !lost_in_layer(mtp[layer], other.mtp.stack[layer], layer);
  if (!keeps_mtp) return "mtp_pattern other than the last layer";
  return std::nullopt;
}

}  // namespace tutti
