#pragma once

#include "frameworks/common/buckets.hpp"
#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"

namespace tutti::ddp {

/// A job's settings, with the defaults filled in.
struct Settings {
  BucketRule buckets;  ///< In bytes of the stored type.
  DType wire_dtype = DType::fp32;
  bool no_sync = true;
  bool broadcast_buffers = true;
  bool find_unused_parameters = false;
  bool gradient_as_bucket_view = false;
  bool init_sync = true;
  double clip_grad_norm = 0;
  AdamForm adam = AdamForm::fused;
};

std::span<const OptionSpec> setting_specs();
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// Throws InputError for a bad value.
Settings settings_of(const Job& job);

}  // namespace tutti::ddp
