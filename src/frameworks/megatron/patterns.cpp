#include "frameworks/megatron/patterns.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace tutti::megatron {
namespace {

constexpr std::size_t longest_expansion = std::size_t{1} << 20;

/// Both languages are sequences of symbols and bracketed groups, each of which *N repeats.
std::optional<std::string> expand(std::string_view text, std::string_view symbols, std::string_view separators) {
  std::string out;
  std::vector<std::size_t> open_groups;
  std::size_t last_item = std::string::npos;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '(' || next == '[') {
      open_groups.push_back(out.size());
      last_item = std::string::npos;
    } else if (next == ')' || next == ']') {
      if (open_groups.empty()) return std::nullopt;
      last_item = open_groups.back();
      open_groups.pop_back();
    } else if (next == '*') {
      std::size_t times = 0;
      const char* digits = text.data() + std::min(text.find_first_not_of(' ', at + 1), text.size());
      const auto [end, error] = std::from_chars(digits, text.data() + text.size(), times);
      if (error != std::errc() || last_item == std::string::npos || times > longest_expansion) return std::nullopt;
      const std::string item = out.substr(last_item);
      if (last_item + item.size() * times > longest_expansion) return std::nullopt;
      out.resize(last_item);
      for (std::size_t time = 0; time < times; ++time) out += item;
      at = static_cast<std::size_t>(end - text.data()) - 1;
    } else if (symbols.find(next) != std::string_view::npos) {
      last_item = out.size();
      out += next;
    } else if (separators.find(next) == std::string_view::npos) {
      return std::nullopt;
    }
  }
  return open_groups.empty() ? std::optional(out) : std::nullopt;
}

}  // namespace

std::optional<std::string> expand_layer_pattern(std::string_view text) { return expand(text, "01", ", +"); }

std::optional<std::vector<Count>> read_pipeline_layout(std::string_view text) {
  const auto expanded = expand(text, "EtL|", ", ");
  if (!expanded || !expanded->starts_with('E') || !expanded->ends_with('L')) return std::nullopt;
  if (std::ranges::count(*expanded, 'E') != 1 || std::ranges::count(*expanded, 'L') != 1) return std::nullopt;
  std::vector<Count> layers;
  for (const std::string_view chunk : split(*expanded, '|')) layers.push_back(std::ranges::count(chunk, 't'));
  return layers;
}

std::string spell_pipeline_layout(const std::vector<Count>& chunk_layers) {
  std::vector<std::string> chunks;
  chunks.reserve(chunk_layers.size());
  for (const Count layers : chunk_layers) {
    chunks.push_back(layers > 3 ? "t*" + std::to_string(layers) : std::string(static_cast<std::size_t>(layers), 't'));
  }
  return "E" + join(chunks, "|") + "L";
}

}  // namespace tutti::megatron
