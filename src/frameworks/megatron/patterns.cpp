#include "frameworks/megatron/patterns.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "model/shape.hpp"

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

std::optional<ExpertRule> find_expert_rule(std::string_view digits) {
  const std::size_t first = digits.find('1');
  if (first == std::string_view::npos) return std::nullopt;
  const std::size_t second = digits.find('1', first + 1);
  const auto leading = static_cast<Count>(first);
  const Count period = second == std::string_view::npos ? std::ssize(digits) : static_cast<Count>(second - first);
  const Shape shape{.experts = 1,
                    .dense_layers = leading < period ? 0 : leading,
                    .expert_period = period,
                    .expert_shift = period - 1 - leading % period};
  for (std::size_t layer = 0; layer < digits.size(); ++layer) {
    if (shape.has_experts(static_cast<Count>(layer)) != (digits[layer] == '1')) return std::nullopt;
  }
  return ExpertRule{shape.dense_layers, period, shape.expert_shift};
}

std::optional<PipelineLayout> read_pipeline_layout(std::string_view text) {
  const auto expanded = expand(text, "EtmL|", ", ");
  if (!expanded || !expanded->starts_with('E') || !expanded->ends_with('L')) return std::nullopt;
  if (std::ranges::count(*expanded, 'E') != 1 || std::ranges::count(*expanded, 'L') != 1) return std::nullopt;
  const std::string_view after_mtp = text_after(*expanded, "m");
  if (contains(after_mtp, "t") || contains(text_after(after_mtp, "|"), "m")) return std::nullopt;
  PipelineLayout layout{.mtp_layers = std::ranges::count(*expanded, 'm'),
                        .chunks_after_mtp = std::ranges::count(after_mtp, '|')};
  for (const std::string_view chunk : split(*expanded, '|'))
    layout.chunk_layers.push_back(std::ranges::count(chunk, 't'));
  return layout;
}

std::string spell_pipeline_layout(const std::vector<Count>& chunk_layers, Count mtp_layers, bool mtp_standalone) {
  std::vector<std::string> chunks;
  chunks.reserve(chunk_layers.size());
  for (const Count layers : chunk_layers) {
    chunks.push_back(layers > 3 ? "t*" + std::to_string(layers) : std::string(static_cast<std::size_t>(layers), 't'));
  }
  chunks.end()[mtp_standalone ? -2 : -1].append(static_cast<std::size_t>(mtp_layers), 'm');
  return "E" + join(chunks, "|") + "L";
}

}  // namespace tutti::megatron
