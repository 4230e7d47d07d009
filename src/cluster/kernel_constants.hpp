#pragma once

#include <span>

#include "cluster/constant_row.hpp"

// The constants of kernel_model.cpp. kernel_constants.cpp gives each its meaning, prior and bounds.

namespace tutti {

/// Elementwise kernels, norms and the optimizer.
struct KernelConstants {
  double gap_us;
  double memory_efficiency;
  double resident_share;
  double norm_us;
  double norm_efficiency;
  double norm_backward_efficiency;
  double compiled_norm_efficiency;
  double compiled_norm_backward_efficiency;
  double swiglu_efficiency;
  double optimizer_efficiency;
  double overlap_slowdown;
};

struct GemmConstants {
  double launch_us;
  double latency_us;
  double efficiency;
  double throttle;
  double ramp;
  double accumulate_ramp;
  double padding;
  double tail;
  double most_idle;
  double grouped_efficiency;
  double unaligned_efficiency;
  double memory_efficiency;
  double cache_share;
  double blend;
};

/// A type of eight or four bits, relative to 16 bits.
struct NarrowTypeConstants {
  double efficiency;
  double ramp;
  double latency;
  double cast_us;
  double cast_efficiency;
  double expert_efficiency;
  double expert_ramp;
  double expert_launch;
};

/// Fused attention in the best library for the device, and in others relative to that.
struct AttentionConstants {
  double launch_us;
  double efficiency;
  double throttle;
  double ramp;
  double unmasked_ramp;
  double tail;
  double softmax_width;
  double softmax_blend;
  double wide_efficiency;
  double blend;
  double backward_launch;
  double backward_efficiency;
  double backward_ramp;
  double backward_softmax_width;
  double backward_wide_efficiency;
  double flash2_efficiency;
  double flash2_backward_efficiency;
  double flash2_softmax;
  double fp8_softmax;
  double mxfp8_softmax;
  double prefill_efficiency;
  double prefill_ramp;
  double cache_write;
};

/// Attention of one new token to a sequence's cached keys.
struct DecodeConstants {
  double launch_us;
  double latency_us;
  double memory_efficiency;
  double efficiency;
  double key_ns;
  double ramp;
  double blend;
  double fp8_launch;
  double fp8_memory_efficiency;
  double fp8_key;
  double latent_launch;
  double latent_memory_efficiency;
  double latent_key;
};

/// A serving engine's fused block of experts.
struct ExpertConstants {
  double launch_us;
  double latency_us;
  double efficiency;
  double ramp;
  double least_rows;
  double memory_efficiency;
  double blend;
  double row_passes;
  double token_passes;
  double routing_ns;
};

/// DeepEP's high-throughput kernels on 20 multiprocessors, and where HybridEP's differ.
struct DeepEpConstants {
  double dispatch_us;
  double combine_us;
  double dispatch_gb_per_s;
  double combine_gb_per_s;
  double own_copies;
  double token_bytes;
  double network_efficiency;
  double node_us;
  double hybrid_gb_per_s;
  double hybrid_nvlink_efficiency;
};

std::span<const ConstantRow<KernelConstants>> kernel_constant_rows();
std::span<const ConstantRow<GemmConstants>> gemm_constant_rows();
std::span<const ConstantRow<NarrowTypeConstants>> narrow_type_constant_rows();
std::span<const ConstantRow<AttentionConstants>> attention_constant_rows();
std::span<const ConstantRow<DecodeConstants>> decode_constant_rows();
std::span<const ConstantRow<ExpertConstants>> expert_constant_rows();
std::span<const ConstantRow<DeepEpConstants>> deep_ep_constant_rows();

}  // namespace tutti
