#include "inputs/hugging_face/shape_options.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "model/model.hpp"

namespace tutti::hugging_face {
namespace {

bool fits_shorthand(const Config& config, const LayerList& list) {
  const auto is_plain = [](const NamedBlock& block, std::string_view name) {
    return block.name == name &&
           std::ranges::all_of(block.spec.keys.entries(), [](const auto& key) { return key.name == "sliding_window"; });
  };
  const Shape rules = layer_rules(config);
  Count layer = 0;
  for (const std::vector<NamedBlock>& blocks : list.decoder) {
    if (blocks.size() != 2 || !is_plain(blocks[0], rules.has_window(layer) ? "sliding" : "full") ||
        !is_plain(blocks[1], rules.has_experts(layer) ? "moe" : "dense")) {
      return false;
    }
    ++layer;
  }
  return true;
}

/// Collects the distinct layers, and names each after those of its blocks in which the layers differ.
class LayerTypeNames {
 public:
  explicit LayerTypeNames(const LayerList& list) : differs_(list.decoder.front().size()) {
    for (const std::vector<NamedBlock>& blocks : list.decoder) {
      for (std::size_t at = 0; at < blocks.size(); ++at) {
        if (blocks[at].name != list.decoder.front()[at].name) differs_[at] = true;
      }
    }
    if (std::ranges::count(differs_, true) == 0) differs_.front() = true;
  }

  std::vector<std::string> of(const std::vector<std::vector<NamedBlock>>& layers) {
    std::vector<std::string> names;
    names.reserve(layers.size());
    for (const std::vector<NamedBlock>& blocks : layers) names.push_back(name_of(blocks));
    return names;
  }

  const std::vector<LayerType>& types() const { return types_; }

 private:
  std::string name_of(const std::vector<NamedBlock>& blocks) {
    LayerType type;
    std::vector<std::string_view> words;
    for (const NamedBlock& block : blocks) {
      if (differs_[type.blocks.size()]) words.push_back(block.name);
      type.blocks.push_back(block.spec);
    }
    std::string& name = names_[spell_layer_types({&type, 1})];
    if (!name.empty()) return name;
    name = join(words, "_");
    if (std::ranges::count(types_, name, &LayerType::name) > 0) name += fmt::format("_{}", types_.size());
    type.name = name;
    types_.push_back(std::move(type));
    return name;
  }

  std::vector<bool> differs_;
  std::map<std::string, std::string> names_;  ///< By the text of the blocks.
  std::vector<LayerType> types_;
};

}  // namespace

Options shape_options(const Config& config, const LayerList& list) {
  Options options;
  for (const Options::Entry& setting : config.settings().entries()) {
    if (find_spec(model_option_specs(), setting.name) != nullptr)
      options.add(setting.name, setting.value, setting.origin);
  }
  if (fits_shorthand(config, list)) return options;

  LayerTypeNames names(list);
  const std::vector<std::string> decoder = names.of(list.decoder);
  const std::vector<std::string> mtp = names.of(list.mtp);
  const std::string origin = config.origin("layer_types");
  options.set("layer_types", spell_layer_types(names.types()), origin);
  if (names.types().size() > 1) options.set("layer_pattern", spell_layer_pattern(decoder), origin);
  if (!mtp.empty() && mtp != std::vector{decoder.back()}) options.set("mtp_pattern", join(mtp, " "), origin);
  return options;
}

}  // namespace tutti::hugging_face
