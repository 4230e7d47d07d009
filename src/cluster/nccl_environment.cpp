#include "cluster/nccl_environment.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "base/text.hpp"

namespace tutti {
namespace {

using NcclNames = std::span<const std::string_view>;

constexpr auto nccl_functions =
    std::to_array<std::string_view>({"allreduce", "allgather", "reducescatter", "broadcast", "reduce"});
constexpr auto nccl_algorithm_names = std::to_array<std::string_view>({"ring", "tree", "nvls", "nvlstree", "pat"});
constexpr auto nccl_protocol_names = std::to_array<std::string_view>({"ll", "ll128", "simple"});

std::size_t nccl_function_of(Collective op) {
  switch (op) {
    case Collective::all_gather:
      return 1;
    case Collective::reduce_scatter:
      return 2;
    case Collective::broadcast:
      return 3;
    case Collective::reduce:
      return 4;
    default:
      return 0;
  }
}

bool list_allows(const NcclList& list, Collective op, unsigned bit) {
  return !list.is_set() || (list.allowed[nccl_function_of(op)] >> bit & 1U) != 0;
}

/// 0 for an unknown word.
std::uint8_t bits_of_words(std::string_view words, NcclNames names) {
  const bool inverted = words.starts_with('^');
  unsigned bits = 0;
  for (const std::string_view word : split(words.substr(inverted ? 1 : 0), ',')) {
    const auto found = std::ranges::find(names, trim(word));
    if (found != names.end()) {
      bits |= 1U << (found - names.begin());
    } else if (names.size() != nccl_algorithm_names.size() || !trim(word).starts_with("collnet")) {
      return 0;
    }
  }
  return static_cast<std::uint8_t>(inverted ? bits ^ ((1U << names.size()) - 1) : bits);
}

std::optional<NcclList> parse_nccl_list(std::string_view given, NcclNames names) {
  const std::string text = lower(trim(given));
  NcclList list;
  if (text == "auto") return list;
  if (text.empty()) return std::nullopt;
  list.allowed.fill(static_cast<std::uint8_t>((1U << names.size()) - 1));
  for (const std::string_view entry : split(text, ';')) {
    const std::size_t colon = entry.find(':');
    const std::uint8_t bits = bits_of_words(trim(colon == entry.npos ? entry : entry.substr(colon + 1)), names);
    if (bits == 0) return std::nullopt;
    if (colon == entry.npos) {
      list.allowed.fill(bits);
      continue;
    }
    const auto* function = std::ranges::find(nccl_functions, trim(entry.substr(0, colon)));
    if (function == nccl_functions.end()) return std::nullopt;
    list.allowed[function - nccl_functions.begin()] = bits;
  }
  return list;
}

std::string nccl_list_text(const NcclList& list, NcclNames names) {
  if (!list.is_set()) return "auto";
  const auto words = [&](std::uint8_t bits) {
    std::vector<std::string_view> held;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if ((bits >> i & 1U) != 0) held.push_back(names[i]);
    }
    return join(held, ",");
  };
  const std::uint8_t usual = list.allowed.back();
  std::string text = words(usual);
  for (std::size_t i = 0; i < nccl_functions.size(); ++i) {
    if (list.allowed[i] != usual) text += ';' + std::string(nccl_functions[i]) + ':' + words(list.allowed[i]);
  }
  return text;
}

}  // namespace

bool NcclList::allows(Collective op, NcclAlgorithm algorithm) const {
  return list_allows(*this, op, static_cast<unsigned>(algorithm));
}

bool NcclList::allows(Collective op, NcclProtocol protocol) const {
  return list_allows(*this, op, static_cast<unsigned>(protocol));
}

NcclEnvironment NcclEnvironment::over(const NcclEnvironment& other) const {
  return {algorithms.is_set() ? algorithms : other.algorithms, protocols.is_set() ? protocols : other.protocols};
}

std::optional<NcclList> parse_nccl_algorithms(std::string_view text) {
  return parse_nccl_list(text, nccl_algorithm_names);
}
std::optional<NcclList> parse_nccl_protocols(std::string_view text) {
  return parse_nccl_list(text, nccl_protocol_names);
}

NcclList with_rings_where_needed(NcclList algorithms) {
  using enum NcclAlgorithm;
  const auto bit = [](NcclAlgorithm algorithm) { return 1U << static_cast<unsigned>(algorithm); };
  // Beside the ring, in the order of `nccl_functions`.
  const std::array<unsigned, nccl_functions.size()> others{bit(tree) | bit(nvls) | bit(nvls_tree), bit(nvls) | bit(pat),
                                                           bit(nvls) | bit(pat), 0, 0};
  for (std::size_t i = 0; i < others.size() && algorithms.is_set(); ++i) {
    if ((algorithms.allowed[i] & others[i]) == 0) algorithms.allowed[i] |= bit(ring);
  }
  return algorithms;
}

std::string nccl_algorithms_text(const NcclList& list) { return nccl_list_text(list, nccl_algorithm_names); }
std::string nccl_protocols_text(const NcclList& list) { return nccl_list_text(list, nccl_protocol_names); }

}  // namespace tutti
