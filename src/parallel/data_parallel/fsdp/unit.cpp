#include "parallel/data_parallel/fsdp/unit.hpp"

#include "base/numbers.hpp"

namespace tutti {

Count padded_shard(const LocalParameter& local, Count tp, const FsdpOptions& options) {
  if (local.is_packed()) return ceil_div(local.elems, options.shards);
  const Parameter& whole = *local.parameter;
  const Count rows = ceil_div(whole.rows, whole.sharding == Parameter::Sharding::rows ? tp : 1);
  const bool cuts_rows = local.experts == 0 || (options.shards_expert_rows && options.shards > local.experts);
  const Count cut = cuts_rows ? rows : local.experts;
  return ceil_div(cut, options.shards) * (local.elems / cut);
}

FsdpUnit make_fsdp_unit(std::span<const LoweredLayer* const> layers, bool reshards, Count tp,
                        const FsdpOptions& options) {
  FsdpUnit unit{.reshards = reshards};
  for (const LoweredLayer* layer : layers) {
    unit.has_backward = unit.has_backward || layer->has_backward();
    if (layer->module != nullptr && layer->module->is_decoder)
      unit.input_needs_gradient = layer->module->root.input_needs_gradient;
    for (const LocalParameter& local : layer->parameters) {
      const Count shard = padded_shard(local, tp, options);
      ++unit.tensors;
      unit.shard_elems += shard;
      unit.stored_bytes += shard * bytes_of(local.dtype);
      if (local.trained()) {
        ++unit.trained_tensors;
        unit.trained_elems += shard;
        unit.trained_bytes += shard * bytes_of(local.dtype);
      }
      if (options.fp8_all_gather && local.fp8 && local.experts == 0) unit.fp8_elems += shard;
      if (local.has_partial_gradient) unit.partial_gradients.push_back(local.elems);
    }
  }
  return unit;
}

}  // namespace tutti
