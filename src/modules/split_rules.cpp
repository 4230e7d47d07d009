#include "modules/split_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"

namespace tutti {

struct SplitRules::Collector {
  static void add(std::vector<Rule>& list, const Rule& rule) {
    if (std::ranges::find(list, rule) == list.end()) list.push_back(rule);
  }
  void widen(Count units, Count unit) const {
    rules.widest_ = std::max(rules.widest_, static_cast<double>(units) * static_cast<double>(unit));
  }

  void operator()(const op::Linear& op) const {
    widen(std::max(op.in, op.out), op.experts > 0 ? copies : 1);
    const Count width = op.parallel == op::Linear::Parallel::row ? op.in : op.out;
    if (op.divides.empty()) return;
    if (op.experts > 0) {
      add(rules.expert_columns_, {"etp does not divide an expert", op.divides, width});
    } else {
      const bool is_mlp = op.parallel == op::Linear::Parallel::row;
      add(rules.columns_,
          {is_mlp ? "tp does not divide the MLP" : "tp does not divide the qkv projection", op.divides, width});
    }
  }
  void operator()(const op::Attention& op) const {
    add(rules.heads_, {"tp does not divide the heads", "heads", op.heads.queries});
    add(rules.heads_, {"tp does not divide the key/value heads", "key/value heads", op.heads.keys, op.shares_kv_heads});
    if (op.exchange == op::ContextExchange::all_to_all) {
      add(rules.exchanged_, {"cp does not divide the key/value heads", "key/value heads", op.heads.keys});
    }
    if (op.exchange == op::ContextExchange::ulysses) {
      add(rules.exchanged_, {"cp does not divide the heads", "heads", op.heads.queries});
      add(rules.exchanged_, {"cp does not suit the key/value heads", "key/value heads", op.heads.keys, true});
    }
    if (op.kernel != op::AttentionKernel::flash) {
      rules.stored_score_heads_ = std::max(rules.stored_score_heads_, op.heads.queries);
    }
  }
  void operator()(const op::IndexKeys& op) const {
    rules.stored_score_heads_ = std::max(rules.stored_score_heads_, op.fused ? 1 : op.heads);
  }
  void operator()(const op::DeltaRule& op) const {
    constexpr std::string_view what = "key heads of linear attention";
    add(rules.heads_, {"tp does not divide the heads of linear attention", what, op.shape.key_heads});
    add(rules.exchanged_, {"cp does not divide the heads of linear attention", what, op.shape.key_heads});
    widen(op.shape.value_heads * op.shape.value_head_dim, op.shape.key_head_dim);
  }
  void operator()(const op::StateSpaceScan& op) const {
    add(rules.heads_, {"tp does not divide Mamba's groups", "groups of Mamba", op.shape.groups});
    add(rules.exchanged_, {"cp does not divide Mamba's heads", "heads of Mamba", op.shape.heads});
    add(rules.exchanged_, {"cp does not suit Mamba's groups", "groups of Mamba", op.shape.groups, true});
    widen(op.shape.heads * op.shape.head_dim, std::max(op.shape.state_size, op.shape.chunk_size));
  }
  void operator()(const op::Dispatch& op) {
    rules.experts_ = std::gcd(rules.experts_, op.tokens.experts);
    copies = op.tokens.copies;
  }
  void operator()(const auto& /*op*/) const {}

  SplitRules& rules;
  Count copies = 1;
};

SplitRules::SplitRules(const ModuleTree& tree) : code_base_(tree.code_base) {
  Collector collector{*this};
  for (const LayerModule& layer : tree.types) {
    for_each_module(layer.root, [&](const Module& module) {
      if (module.op) std::visit(collector, *module.op);
      if (!module.without_tp.empty()) without_tp_ = module.without_tp;
      if (!module.without_cp.empty()) without_cp_ = module.without_cp;
    });
  }
}

std::optional<Rejection> SplitRules::check_tp(Count tp) const {
  const auto broken_by = [&](Count degree) -> const Rule* {
    for (const std::vector<Rule>* list : {&heads_, &columns_}) {
      const auto rule = std::ranges::find_if(*list, [&](const Rule& each) { return !each.allows(degree); });
      if (rule != list->end()) return &*rule;
    }
    return nullptr;
  };
  const Rule* rule = broken_by(tp);
  if (rule == nullptr) return std::nullopt;
  std::vector<Count> valid = divisors((heads_.empty() ? columns_ : heads_).front().whole);
  std::erase_if(valid, [&](Count degree) { return broken_by(degree) != nullptr; });
  const auto above = std::ranges::upper_bound(valid, tp);  // 1 is valid, so one lies below.
  return Rejection{rule->reason,
                   fmt::format("--tp {} does not divide the {} {}; nearest valid: --tp {}{}", tp, rule->whole,
                               rule->what, *(above - 1), above == valid.end() ? "" : fmt::format(" or {}", *above))};
}

std::optional<Rejection> SplitRules::check_cp(const Layout& layout) const {
  for (Rule rule : exchanged_) {
    rule.whole = ceil_div(rule.whole, layout.tp);
    if (rule.allows(layout.cp)) continue;
    return Rejection{rule.reason,
                     fmt::format("--cp {} trades heads by an all-to-all, and so must divide each rank's {} {}; nearest "
                                 "valid: --cp {}",
                                 layout.cp, rule.whole, rule.what, nearest_divisors(rule.whole, layout.cp))};
  }
  return std::nullopt;
}

std::optional<Rejection> SplitRules::check_tp_and_cp(const Layout& layout) const {
  const auto unsplit = [&](std::string_view reason, std::string_view flag, Count degree, std::string_view block) {
    return Rejection{reason, fmt::format("{0} {1}: {3} has no such split in tutti's model of {2}; nearest valid: {0} 1",
                                         flag, degree, code_base_, block)};
  };
  if (layout.tp > 1 && !without_tp_.empty()) return unsplit("a block has no tp", "--tp", layout.tp, without_tp_);
  if (layout.cp > 1 && !without_cp_.empty()) return unsplit("a block has no cp", "--cp", layout.cp, without_cp_);
  if (auto fault = check_tp(layout.tp)) return fault;
  return check_cp(layout);
}

std::optional<Rejection> SplitRules::check_experts(const Layout& layout) const {
  if (experts_ == 0) {
    if (layout.ep == 1) return std::nullopt;
    return Rejection{"ep needs experts",
                     fmt::format("--ep {} needs a model with experts; nearest valid: --ep 1", layout.ep)};
  }
  const Count stage_gpus = layout.dp * layout.tp * layout.cp;
  const auto uneven = [&](const Rule& rule) {
    return Rejection{rule.reason, fmt::format("--etp {} does not divide the {} {}; nearest valid: --etp {}", layout.etp,
                                              rule.whole, rule.what, nearest_divisors(rule.whole, layout.etp))};
  };
  for (const Rule& rule : expert_columns_) {
    if (!rule.allows(layout.etp)) return uneven(rule);
  }
  if (stage_gpus % layout.etp != 0) return uneven({"etp x ep does not divide a stage", "GPUs of a stage", stage_gpus});
  const Count room = stage_gpus / layout.etp;
  if (experts_ % layout.ep == 0 && room % layout.ep == 0) return std::nullopt;
  const std::string nearest = nearest_divisors(std::gcd(experts_, room), layout.ep);
  if (experts_ % layout.ep != 0) {
    return Rejection{
        "ep does not divide the experts",
        fmt::format("--ep {} does not divide the {} experts; nearest valid: --ep {}", layout.ep, experts_, nearest)};
  }
  return Rejection{"etp x ep does not divide a stage",
                   fmt::format("--ep {} x etp {} does not divide the {} GPUs of a stage; nearest valid: --ep {}",
                               layout.ep, layout.etp, stage_gpus, nearest)};
}

double SplitRules::widest_row(Count seq_len) const {
  const auto tokens = static_cast<double>(seq_len);
  return std::max({widest_, tokens, tokens * static_cast<double>(stored_score_heads_)});
}

}  // namespace tutti
