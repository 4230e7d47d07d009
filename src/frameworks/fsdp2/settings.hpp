#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"
#include "parallel/data_parallel/fsdp/fsdp.hpp"

namespace tutti::fsdp2 {

/// A job's settings, with the defaults filled in.
struct Settings : FsdpOptions {
  /// torchtitan's units, defaults and calls of its own, and not fully_shard on each layer and then on the root.
  bool torchtitan = false;
  double clip_grad_norm = 0;
  bool async_tp = false;
  bool loss_parallel = true;
  op::ContextExchange context_exchange = op::ContextExchange::gathered_ring;
};

std::span<const OptionSpec> setting_specs();
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// Throws InputError for a bad value. Whether the values suit the layout is for `check` to say.
Settings settings_of(const Job& job);

}  // namespace tutti::fsdp2
