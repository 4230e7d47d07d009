#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"
#include "parallel/data_parallel/flat_fsdp/flat_fsdp.hpp"

namespace tutti::fsdp1 {

enum class Strategy : std::uint8_t { full_shard, shard_grad_op, no_shard, hybrid_shard, hybrid_shard_zero2 };

/// What --set states. A setting whose default depends on the job is empty unless given.
struct StatedSettings {
  Given<Strategy> sharding_strategy;
  StatedMesh mesh;
  BackwardPrefetch backward_prefetch{};
  bool forward_prefetch{};
  bool use_orig_params{};
  std::optional<bool> wrap_adapters;
  bool sync_module_states{};
  bool no_sync{};
  bool use_reentrant{};
  std::optional<DType> reduce_dtype;
  std::optional<double> clip_grad_norm;
  std::optional<OptimizerForm> optimizer_form;
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// With the defaults filled in. Whether the values suit the layout is for `check` to say.
FlatFsdpOptions settings_of(const Job& job);

}  // namespace tutti::fsdp1
