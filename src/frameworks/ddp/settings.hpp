#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"
#include "parallel/data_parallel/ddp.hpp"

namespace tutti::ddp {

enum class CommHook : std::uint8_t { none, allreduce_hook, fp16_compress_hook, bf16_compress_hook };

/// What --set states. A setting whose default depends on the job is empty unless given.
struct StatedSettings {
  std::optional<double> bucket_cap_mb;
  bool no_sync{};
  bool broadcast_buffers{};
  bool find_unused_parameters{};
  CommHook comm_hook{};
  bool gradient_as_bucket_view{};
  bool static_graph{};
  bool init_sync{};
  std::optional<bool> autocast;
  std::optional<double> clip_grad_norm;
  std::optional<OptimizerForm> optimizer_form;
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// With the defaults filled in.
DdpOptions settings_of(const Job& job);

}  // namespace tutti::ddp
