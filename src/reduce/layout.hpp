#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tutti/reduce/plan.hpp"

namespace tutti {

/// Tensors of one group and type, treated as if they lay end to end.
struct ReduceBucket {
  DType dtype = DType::fp32;
  DType wire = DType::fp32;
  std::vector<std::size_t> tensors;
  std::vector<Count> starts{0};  ///< The position of each tensor, and then the total.

  Count elements() const { return starts.back(); }

  /// Calls `visit(tensor, first element of it, elements, distance from begin)` for each part of a range of positions.
  template <typename Visit>
  void for_each_part(Count begin, Count end, const Visit& visit) const {
    auto member = static_cast<std::size_t>(std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin()) - 1;
    for (Count position = begin; position < end; position = starts[++member])
      visit(tensors[member], position - starts[member], std::min(end, starts[member + 1]) - position, position - begin);
  }
};

/// What a ReducePlan holds, which only the library's own code may see.
struct PlanLayout {
  static const PlanLayout& of(const ReducePlan& plan) { return *plan.layout_; }
  static ReducePlan plan_of(std::shared_ptr<const PlanLayout> layout) { return ReducePlan(std::move(layout)); }

  std::vector<TensorSpec> tensors;
  std::vector<Count> elements;        ///< Of each tensor. One that has none is in no bucket.
  std::vector<ReduceBucket> buckets;  ///< In running order.
  bool average = false;
  bool presum = false;
  std::optional<int> root;  ///< Set for a broadcast.
  bool rounds_to_fp16 = false;
  std::vector<std::string> warnings;

  /// All that ranks must agree on, as phrases for a message, each ended by a null character.
  std::string description;
  std::int64_t fingerprint = 0;  ///< Of the description.
};

/// The same on every machine.
std::int64_t fingerprint_of(std::string_view text);

}  // namespace tutti
