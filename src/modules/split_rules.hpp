#pragma once

#include "job/job.hpp"
#include "modules/module.hpp"

namespace tutti {

/// What a tree's operators ask of a layout. Collected once, since a search checks thousands.
class SplitRules {
 public:
  explicit SplitRules(const ModuleTree& tree);

  /// tp and cp divide what they split, and split nothing that the code base cannot.
  std::optional<Rejection> check_tp_and_cp(const Layout& layout) const;
  std::optional<Rejection> check_experts(const Layout& layout) const;

  /// The most elements that a tensor has for one token.
  double widest_row(Count seq_len) const;

 private:
  struct Rule {
    std::string_view reason;
    std::string_view what;
    Count whole = 0;
    bool may_repeat = false;  ///< The degree may also be a multiple, so that ranks hold copies.

    bool allows(Count degree) const { return whole % degree == 0 || (may_repeat && degree % whole == 0); }
    bool operator==(const Rule&) const = default;
  };
  struct Collector;

  std::optional<Rejection> check_tp(Count tp) const;
  std::optional<Rejection> check_cp(const Layout& layout) const;

  std::string_view code_base_;
  std::vector<Rule> heads_;      ///< For tp, and named in a message before the columns that follow from them.
  std::vector<Rule> columns_;    ///< For tp.
  std::vector<Rule> exchanged_;  ///< For cp, of a tensor-parallel rank's share.
  std::vector<Rule> expert_columns_;
  Count experts_ = 0;  ///< The greatest common divisor of the layers' counts.
  std::string_view without_tp_;
  std::string_view without_cp_;
  double widest_ = 0;
  Count stored_score_heads_ = 0;
};

}  // namespace tutti
