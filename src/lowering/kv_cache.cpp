#include "lowering/kv_cache.hpp"

#include "base/numbers.hpp"

// Follows the cache specs of vLLM 0.32.

namespace tutti {
namespace {

struct CacheBytes {
  Count operator()(const op::Attention& op) const {
    if (op.borrows_keys) return 0;
    const op::Mask& mask = op.mask;
    Count tokens = round_up(length, cache_block);
    // A window starts anywhere in a block, and so holds one more.
    if (mask.window > 0) tokens = std::min(tokens, round_up(mask.window - 1 + in_flight, cache_block) + cache_block);
    if (mask.chunk > 0) tokens = std::min(tokens, round_up(mask.chunk + in_flight, cache_block));
    if (mask.compress_ratio > 0) tokens += round_up(length / mask.compress_ratio, cache_block);
    return tokens * cached_elems(op, job.layout.tp) * bytes_of(job.kv_dtype);
  }
  /// In FP8, with a scale for each key.
  Count operator()(const op::IndexKeys& op) const {
    const Count keys = length / std::max<Count>(op.mask.compress_ratio, 1);
    return round_up(keys, cache_block) * (op.head_dim + bytes_of(DType::fp32));
  }
  Count operator()(const op::DeltaRule& op) const {
    const LinearAttentionBlock& shape = op.shape;
    const Count channels = 2 * shape.key_heads * shape.key_head_dim + shape.value_heads * shape.value_head_dim;
    return state_bytes(op, job) + convolution(channels, shape.conv_kernel);
  }
  Count operator()(const op::StateSpaceScan& op) const {
    const MambaBlock& shape = op.shape;
    const Count channels = shape.heads * shape.head_dim + 2 * shape.groups * shape.state_size;
    return state_bytes(op, job) + convolution(channels, shape.conv_kernel);
  }
  Count operator()(const auto& /*op*/) const { return 0; }

  Count convolution(Count channels, Count taps) const {
    return ceil_div(channels, job.layout.tp) * (taps - 1) * bytes_of(job.dtype());
  }

  const Job& job;
  Count length;
  Count in_flight;
};

Count state_width(const auto& shape, const Job& job) { return bytes_of(shape.fp32_state ? DType::fp32 : job.dtype()); }

}  // namespace

Count cached_elems(const op::Attention& op, Count tp) {
  if (op.latent > 0) return op.latent;
  return ceil_div(op.heads.keys, tp) * (op.heads.qk_dim + (op.values_in_keys ? 0 : op.heads.v_dim));
}

Count state_bytes(const op::DeltaRule& op, const Job& job) {
  const LinearAttentionBlock& shape = op.shape;
  return ceil_div(shape.value_heads, job.layout.tp) * shape.key_head_dim * shape.value_head_dim *
         state_width(shape, job);
}

Count state_bytes(const op::StateSpaceScan& op, const Job& job) {
  return ceil_div(op.shape.heads, job.layout.tp) * op.shape.head_dim * op.shape.state_size * state_width(op.shape, job);
}

Count cache_bytes(const Module& layer, const Job& job, Count length, Count in_flight) {
  Count bytes = 0;
  for_each_module(layer, [&](const Module& module) {
    if (module.op) bytes += std::visit(CacheBytes{job, length, in_flight}, *module.op);
  });
  return bytes;
}

}  // namespace tutti
