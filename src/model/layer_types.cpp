#include "model/layer_types.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "model/shape.hpp"

namespace tutti {
namespace {

constexpr std::size_t max_layer_types = 1024;
constexpr std::size_t max_blocks = 16;
constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";

BlockSpec parse_block(std::string_view text, const std::string& layer) {
  const std::vector<std::string_view> words = split_words(text);
  if (words.empty()) fail("{} lacks a block; join blocks with +, as in attention + mlp", layer);
  BlockSpec block{.kind = std::string(words.front()), .origin = fmt::format("{}: {}", layer, words.front())};
  for (const std::string_view word : std::span(words).subspan(1)) {
    if (!contains(word, "=")) fail("{}: {} must be KEY=VALUE; join blocks with +", block.origin, word);
    const std::string key = replace_all(text_before(word, "="), "-", "_");
    if (block.keys.has(key)) fail("{}: {} is given twice", block.origin, key);
    block.keys.set(key, std::string(text_after(word, "=")), fmt::format("{} {}", block.origin, key));
  }
  return block;
}

std::string spell_runs(std::span<const std::string> names) {
  std::vector<std::string> runs;
  for (std::size_t begin = 0, end = 0; begin < names.size(); begin = end) {
    while (end < names.size() && names[end] == names[begin]) ++end;
    runs.push_back(end - begin > 1 ? fmt::format("{}*{}", names[begin], end - begin) : names[begin]);
  }
  return join(runs, " ");
}

/// Brackets keep a last count from going on alone.
std::string spell_period(std::span<const std::string> names) {
  const bool ends_in_count = names.size() > 1 && names.back() == names[names.size() - 2];
  return ends_in_count ? fmt::format("({})", spell_runs(names)) : spell_runs(names);
}

/// How many of the last names repeat with this period.
std::size_t periodic_tail(std::span<const std::string> names, std::size_t period) {
  std::size_t size = period;
  while (size < names.size() && names[names.size() - 1 - size] == names[names.size() - 1 - size + period]) ++size;
  return size;
}

}  // namespace

std::vector<LayerType> parse_layer_types(std::string_view text, std::string_view origin) {
  std::vector<LayerType> types;
  for (const std::string_view entry : split(text, ';')) {
    if (trim(entry).empty()) continue;
    const std::string name(trim(text_before(entry, ":")));
    if (!contains(entry, ":") || name.empty() || name.find_first_not_of(name_letters) != std::string::npos) {
      fail("{}: '{}' must be a name of letters and digits, a colon and blocks, as in 'dense: attention + mlp'", origin,
           trim(entry));
    }
    if (std::ranges::count(types, name, &LayerType::name) > 0) fail("{}: {} is given twice", origin, name);
    if (types.size() == max_layer_types) fail("{}: lists more than {} types", origin, max_layer_types);
    LayerType& type = types.emplace_back(LayerType{name});
    const std::vector<std::string_view> blocks = split(text_after(entry, ":"), '+');
    if (blocks.size() > max_blocks) fail("{}: {} has more than {} blocks", origin, name, max_blocks);
    for (const std::string_view block : blocks) {
      type.blocks.push_back(parse_block(block, fmt::format("{}: {}", origin, name)));
    }
  }
  if (types.empty()) fail("{}: lists no type; one is 'dense: attention + mlp'", origin);
  return types;
}

std::string spell_layer_types(std::span<const LayerType> types) {
  std::vector<std::string> entries;
  for (const LayerType& type : types) {
    std::vector<std::string> blocks;
    for (const BlockSpec& block : type.blocks) {
      std::string& text = blocks.emplace_back(block.kind);
      for (const Options::Entry& key : block.keys.entries()) text += fmt::format(" {}={}", key.name, key.value);
    }
    entries.push_back(fmt::format("{}: {}", type.name, join(blocks, " + ")));
  }
  return join(entries, "; ");
}

std::vector<std::uint16_t> parse_layer_pattern(std::string_view text, std::span<const LayerType> types,
                                               std::string_view origin, Count wanted) {
  std::string spaced = replace_all(text, ",", " ");
  for (const std::string_view sign : {"(", ")", "*"}) spaced = replace_all(spaced, sign, fmt::format(" {} ", sign));
  const std::vector<std::string_view> words = split_words(spaced);
  const auto require = [&](bool holds) {
    if (!holds) fail("{} {}: must be names, with *N and brackets, as in 'a (b*3 c)*4'", origin, shell_quote(text));
  };
  std::vector<std::uint16_t> layers;
  std::vector<std::size_t> open_brackets;
  std::optional<std::size_t> item_start;
  std::size_t repeated_size = 0;
  for (std::size_t at = 0; at < words.size(); ++at) {
    if (words[at] == "(") {
      open_brackets.push_back(layers.size());
      item_start.reset();
    } else if (words[at] == ")") {
      require(!open_brackets.empty() && open_brackets.back() < layers.size());
      item_start = open_brackets.back();
      open_brackets.pop_back();
    } else if (words[at] == "*") {
      const auto times = ++at < words.size() ? parse_count(words[at]) : std::nullopt;
      require(item_start && times > 0);
      const std::size_t size = repeated_size = layers.size() - *item_start;
      for (Count time = 1; time < *times && std::ssize(layers) <= max_layers; ++time) {
        for (std::size_t layer = 0; layer < size; ++layer) layers.push_back(std::uint16_t{layers[*item_start + layer]});
      }
    } else {
      const auto type = std::ranges::find(types, words[at], &LayerType::name);
      if (type == types.end()) fail("{}: {} is not among the layer types", origin, words[at]);
      item_start = layers.size();
      layers.push_back(static_cast<std::uint16_t>(type - types.begin()));
    }
    if (std::ssize(layers) > max_layers) fail("{}: lists more than {} layers", origin, max_layers);
  }
  require(open_brackets.empty() && !layers.empty());
  const bool last_goes_on = words.size() > 2 && words[words.size() - 2] == "*" && item_start > 0;
  if (last_goes_on && wanted >= 2 * std::ssize(layers)) {
    fail("{0} {1}: lists {2} of the {3} layers; raise its last count, or write '({4})' to repeat all of it", origin,
         shell_quote(text), layers.size(), wanted, text);
  }
  const std::size_t period = last_goes_on ? repeated_size : layers.size();
  while (std::ssize(layers) < wanted) layers.push_back(std::uint16_t{layers[layers.size() - period]});
  if (wanted > 0) layers.resize(static_cast<std::size_t>(wanted));
  return layers;
}

std::string spell_layer_pattern(std::span<const std::string> names) {
  // Only a period that shows twice counts.
  for (std::size_t period = 1; 2 * period <= names.size(); ++period) {
    if (periodic_tail(names, period) == names.size()) return spell_period(names.first(period));
  }
  // Leading layers come once where most of the model repeats behind them.
  for (std::size_t period = 1; 2 * period <= names.size(); ++period) {
    const std::size_t times = periodic_tail(names, period) / period;
    if (times < 2 || 2 * times * period <= names.size()) continue;
    const std::string last = spell_runs(names.last(period));
    return fmt::format("{} {}*{}", spell_runs(names.first(names.size() - times * period)),
                       period > 1 ? fmt::format("({})", last) : last, times);
  }
  return spell_period(names);
}

}  // namespace tutti
