#include "frameworks/fsdp2/unit.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::fsdp2 {
namespace {

Count padded_shard(const Tensor& tensor, Count tp, const Settings& settings) {
  const Count rows = ceil_div(tensor.rows, tensor.sharding == Sharding::rows ? tp : 1);
  const Count columns = ceil_div(std::max<Count>(tensor.columns, 1), tensor.sharding == Sharding::columns ? tp : 1);
  if (tensor.experts == 0) return ceil_div(rows, settings.shards) * columns;
  // With more shards than experts, torchtitan cuts each expert's rows instead.
  if (settings.torchtitan && settings.shards > tensor.experts) {
    return tensor.experts * ceil_div(rows, settings.shards) * columns;
  }
  return ceil_div(tensor.experts, settings.shards) * rows * columns;
}

bool is_fp8_matrix(const Tensor& tensor) {
  return tensor.columns > 0 && tensor.experts == 0 && tensor.part != Part::router &&
         tensor.part > Part::position_embedding && tensor.part < Part::final_norm;
}

/// A replicated weight that sees only a rank's own heads, or under sequence parallelism its own tokens. The router
/// sees them all.
bool has_partial_gradient(const Tensor& tensor, const Layout& layout) {
  return layout.tp > 1 && tensor.sharding == Sharding::replicated && tensor.part != Part::router &&
         (layout.sequence_parallel || tensor.part == Part::qk_norm);
}

}  // namespace

Unit make_unit(std::span<const Tensor> tensors, bool reshards, const Job& job, const Settings& settings) {
  Unit unit{.tensors = std::ssize(tensors), .reshards = reshards};
  for (const Tensor& tensor : tensors) {
    const Count shard = padded_shard(tensor, job.layout.tp, settings);
    unit.shard_elems += shard;
    unit.largest_elems = std::max(unit.largest_elems, shard);
    if (settings.fp8_all_gather && is_fp8_matrix(tensor)) unit.fp8_elems += shard;
    if (has_partial_gradient(tensor, job.layout)) unit.partial_gradients.push_back(tensor.elems());
  }
  return unit;
}

}  // namespace tutti::fsdp2
