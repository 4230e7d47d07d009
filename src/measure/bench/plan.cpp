#include "measure/bench/plan.hpp"

#include <fmt/core.h>

#include <charconv>
#include <map>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "results/hosts.hpp"

namespace tutti {
namespace {

using Form = BenchOp::Form;
using SplitRule = GroupSplit::Rule;

constexpr BenchOp all_bench_ops[] = {
    {"all_reduce", Form::even, Collective::all_reduce},
    {"all_gather", Form::even, Collective::all_gather},
    {"all_gather_v", Form::uneven, Collective::all_gather},
    {"reduce_scatter", Form::even, Collective::reduce_scatter},
    {"reduce_scatter_v", Form::uneven, Collective::reduce_scatter},
    {"all_to_all", Form::even, Collective::all_to_all},
    {"all_to_all_v", Form::uneven, Collective::all_to_all},
    {"broadcast", Form::even, Collective::broadcast},
    {"reduce", Form::even, Collective::reduce},
    {"gather", Form::even, Collective::gather},
    {"scatter", Form::even, Collective::scatter},
    {"barrier", Form::even, Collective::barrier},
    {"sendrecv", Form::ring},
    {"incast", Form::incast},
    {"multicast", Form::multicast},
    {"pt2pt", Form::one_pair},
    {"pairwise", Form::all_pairs},
    {"matmul", Form::matmul},
    {"embedding", Form::embedding},
};

std::string op_spelling(std::string_view name) {
  std::string letters = letters_only(trim(name));
  if (letters.ends_with("perf") || letters.ends_with("base")) letters.resize(letters.size() - 4);
  if (letters == "gemm") return "matmul";
  if (letters == "emblookup") return "embedding";
  return letters == "one2one" ? "pt2pt" : letters;
}

std::optional<Count> parse_split_operand(std::string_view text) {
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0b") ? 2 : 10;
  if (base != 10) text.remove_prefix(2);
  Count value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc{} && end == text.end() && value >= 0 ? std::optional(value) : std::nullopt;
}

Count split_colour(const GroupSplit& split, const HostMap& hosts, Count rank) {
  switch (split.rule) {
    case SplitRule::node:
      return hosts.host_of[rank];
    case SplitRule::rail:
      return hosts.local_rank[rank];
    case SplitRule::bit_and:
      return rank & split.operand;
    case SplitRule::bit_or:
      return rank | split.operand;
    case SplitRule::modulo:
      return rank % split.operand;
    case SplitRule::quotient:
      return rank / split.operand;
    default:
      return 0;
  }
}

}  // namespace

std::span<const BenchOp> bench_ops() { return all_bench_ops; }

const BenchOp* find_bench_op(std::string_view name) {
  const std::string spelling = op_spelling(name);
  for (const BenchOp& op : all_bench_ops) {
    if (op_spelling(op.name) == spelling) return &op;
  }
  return nullptr;
}

std::optional<GroupSplit> parse_split(std::string_view text) {
  constexpr std::pair<std::string_view, SplitRule> operators[] = {
      {"and", SplitRule::bit_and}, {"&", SplitRule::bit_and}, {"or", SplitRule::bit_or},    {"|", SplitRule::bit_or},
      {"mod", SplitRule::modulo},  {"%", SplitRule::modulo},  {"div", SplitRule::quotient}, {"/", SplitRule::quotient}};
  const std::string word = lower(trim(text));
  if (word == "node" || word == "rail") return GroupSplit{word == "node" ? SplitRule::node : SplitRule::rail};
  for (const auto& [prefix, rule] : operators) {
    if (!word.starts_with(prefix)) continue;
    const auto operand = parse_split_operand(trim(std::string_view(word).substr(prefix.size())));
    const bool divides = rule == SplitRule::modulo || rule == SplitRule::quotient;
    if (operand && (*operand > 0 || !divides)) return GroupSplit{rule, *operand};
  }
  return std::nullopt;
}

std::vector<std::vector<Count>> split_ranks(const GroupSplit& split, std::span<const std::string> hosts) {
  const HostMap map(hosts);
  std::map<Count, std::size_t> group_of_colour;
  std::vector<std::vector<Count>> groups;
  for (Count rank = 0; rank < std::ssize(hosts); ++rank) {
    const auto [entry, is_new] = group_of_colour.try_emplace(split_colour(split, map, rank), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(rank);
  }
  return groups;
}

std::string fingerprint_of(const BenchPlan& plan) {
  std::string text;
  for (const BenchOp* op : plan.ops) text += fmt::format("{} ", op->name);
  SequenceDigest digest;
  for (const auto* list :
       {&plan.sizes_bytes, &plan.roots, &plan.weights, &plan.sources, &plan.destinations, &plan.bits}) {
    for (const Count item : *list) digest.add(item);
    digest.add(list->size());
  }
  for (const DType dtype : plan.dtypes) digest.add(dtype);
  for (const ReduceOp reduction : plan.reductions) digest.add(reduction);
  const BenchTiming& timing = plan.timing;
  const GroupSplit beside_split = plan.beside_split.value_or(plan.split);
  digest.add(timing.warmups, timing.calls_per_iteration, timing.blocking, timing.graph_launches, plan.cycles,
             plan.checks, plan.in_place, plan.split.rule, plan.split.operand, plan.window, plan.quantisation_block,
             plan.beside != nullptr ? plan.beside - all_bench_ops : -1, plan.beside_bytes.value_or(-1),
             beside_split.rule, beside_split.operand);
  const auto& [matmul, lookup, repeats] = plan.compute;
  digest.add(matmul.m, matmul.n, matmul.k, matmul.dtype, lookup.rows, lookup.width, lookup.bags, lookup.rows_per_bag,
             repeats);
  return text + fmt::format("from {} to {} bytes, {} iterations, other settings {:016x}", plan.sizes_bytes.front(),
                            plan.sizes_bytes.back(), timing.iterations, digest.value);
}

}  // namespace tutti
