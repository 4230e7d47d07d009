#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"

namespace tutti::fsdp2 {

/// A job's settings, with the defaults filled in.
struct Settings {
  /// torchtitan's units, defaults and calls of its own, and not fully_shard on each layer and then on the root.
  bool torchtitan = false;
  Count replicas = 1;
  Count shards = 1;
  bool reshard_layers = true;
  bool reshard_last = false;  ///< Whether the unit that holds the head is resharded after forward.
  Count backward_shards = 1;  ///< The ranks that a backward gather spans.
  DType reduce_dtype = DType::bf16;
  bool sync_every_microbatch = true;
  bool all_reduce_every_microbatch = true;
  double clip_grad_norm = 0;
  AdamForm adam = AdamForm::fused;
  bool fp8_all_gather = false;
  bool async_tp = false;
  bool loss_parallel = true;
  LayerRules::ContextExchange context_exchange = LayerRules::ContextExchange::all_gather;
};

std::span<const OptionSpec> setting_specs();
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// Throws InputError for a bad value. Whether the values suit the layout is for `check` to say.
Settings settings_of(const Job& job);

}  // namespace tutti::fsdp2
