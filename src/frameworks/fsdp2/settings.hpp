#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"
#include "parallel/data_parallel/fsdp/fsdp.hpp"

namespace tutti::fsdp2 {

enum class Recipe : std::uint8_t { pytorch, torchtitan };
enum class RotateMethod : std::uint8_t { allgather, alltoall };

/// What --set states. A setting whose default depends on the job is empty unless given.
struct StatedSettings {
  std::optional<Recipe> recipe;
  StatedMesh mesh;
  std::optional<Count> reshard_ranks;  ///< To how many reshard_after_forward reshards: 1 for false, and 0 for true.
  std::optional<DType> reduce_dtype;
  bool requires_gradient_sync{};
  bool requires_all_reduce{};
  std::optional<double> clip_grad_norm;
  std::optional<OptimizerForm> optimizer_form;
  bool float8_all_gather{};
  bool async_tensor_parallel{};
  bool disable_loss_parallel{};
  RotateMethod rotate_method{};
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

/// A job's settings, with the defaults filled in.
struct Settings : FsdpOptions {
  /// torchtitan's units, defaults and calls of its own, and not fully_shard on each layer and then on the root.
  bool torchtitan = false;
  double clip_grad_norm = 0;
  bool async_tp = false;
  bool loss_parallel = true;
  op::ContextExchange context_exchange = op::ContextExchange::gathered_ring;
};

void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// Whether the values suit the layout is for `check` to say.
Settings settings_of(const Job& job);

}  // namespace tutti::fsdp2
