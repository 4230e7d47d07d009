#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

struct TensorSpec {
  std::string name;
  DType dtype = DType::fp32;
  std::vector<Count> shape;
};

/// Takes the tensors whose names hold one of the substrings, or that `matches` accepts.
struct TensorGroup {
  std::vector<std::string> substrings;
  std::function<bool(std::string_view name)> matches;
  std::optional<DType> wire;  ///< Replaces ReduceOptions::wire.
};

/// Accepts the names in which an ECMAScript regular expression is found. Throws InputError if it is malformed.
std::function<bool(std::string_view)> name_pattern(const std::string& expression);

struct ReduceOptions {
  /// A tensor joins the first that takes it, and the last takes the rest. None is the same as one.
  std::vector<TensorGroup> groups;
  /// What every rank's values are rounded to, and the result as well. By default, each tensor's own type.
  std::optional<DType> wire;
  /// The most wire bytes in a bucket, or 0 for no limit. A larger tensor has a bucket to itself.
  Count bucket_bytes = 0;
  bool average = false;
  /// Each node sends the sum of its ranks, not each rank's values. That divides network traffic by the ranks on a
  /// node, but rounds once more, so that the last bits depend on where ranks are placed.
  bool presum = false;
};

struct PlanLayout;  ///< Private to the library.

/// Which tensors travel together, and as what. Make it once; copies share it.
class ReducePlan {
 public:
  /// Tensors and wires are fp32, bf16 or fp16. List tensors in the order in which they become ready: buckets run in
  /// the order of their last tensors. Throws InputError.
  ReducePlan(std::vector<TensorSpec> tensors, const ReduceOptions& options);

  /// Gives every rank the root's values instead of reducing. Tensors may be of any type.
  static ReducePlan broadcast(std::vector<TensorSpec> tensors, int root = 0);

  /// Of groups that are empty or that seem to match more than was meant.
  const std::vector<std::string>& warnings() const;

 private:
  friend struct PlanLayout;
  explicit ReducePlan(std::shared_ptr<const PlanLayout> layout) : layout_(std::move(layout)) {}

  std::shared_ptr<const PlanLayout> layout_;
};

}  // namespace tutti
