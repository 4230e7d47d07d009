#include "parallel/data_parallel/fsdp/unit.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti {
namespace {

/// The first dimension is padded to a multiple of the shards.
Count padded_shard(const LocalParameter& local, Count tp, const FsdpOptions& options) {
  const Parameter& whole = *local.parameter;
  const Count rows = ceil_div(whole.rows, whole.sharding == Parameter::Sharding::rows ? tp : 1);
  const bool cuts_rows = local.experts == 0 || (options.shards_expert_rows && options.shards > local.experts);
  const Count cut = cuts_rows ? rows : local.experts;
  return ceil_div(cut, options.shards) * (local.elems / cut);
}

}  // namespace

FsdpUnit make_fsdp_unit(std::span<const LoweredLayer* const> layers, bool reshards, Count tp,
                        const FsdpOptions& options) {
  FsdpUnit unit{.reshards = reshards};
  for (const LoweredLayer* layer : layers) {
    for (const LocalParameter& local : layer->parameters) {
      const Count shard = padded_shard(local, tp, options);
      ++unit.tensors;
      unit.shard_elems += shard;
      unit.largest_elems = std::max(unit.largest_elems, shard);
      if (options.fp8_all_gather && local.fp8 && local.experts == 0) unit.fp8_elems += shard;
      if (local.has_partial_gradient) unit.partial_gradients.push_back(local.elems);
    }
  }
  return unit;
}

}  // namespace tutti
