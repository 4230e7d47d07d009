#include "modules/recurrent_blocks.hpp"

// Follows GatedDeltaNet and MambaMixer of Megatron Core 0.21, and Qwen3-Next and Nemotron-H of Transformers 5.17 with
// flash-linear-attention, mamba_ssm and causal-conv1d installed.

namespace tutti {
namespace {

using op::binary;
using op::Domain;
using op::kernel;
using op::unary;

/// A depthwise convolution over the last few tokens, and SiLU. It saves its input.
Module causal_convolution(Count channels, Count taps, bool bias, op::Traffic backward) {
  Module module{.name = "conv1d",
                .op = op::Elementwise{"convolution", {Domain::heads, channels}, unary, backward, 1, 2}};
  module.parameters.push_back(
      {.name = "weight", .rows = channels, .columns = taps, .sharding = Parameter::Sharding::rows, .dimensions = 3});
  if (bias) module.parameters.push_back(per_head("bias", channels));
  return module;
}

/// RMSNorm times SiLU of a gate, in one kernel. It saves both inputs.
Module fused_gated_norm(op::Extent extent, const Parameter& weight) {
  return {.name = "norm",
          .op = op::Elementwise{"gated norm", extent, kernel(2, 1), kernel(3, 2), 2, 3},
          .parameters = {weight}};
}

Module exchange(Count units, Count unit) { return function(op::ExchangeHeads{{Domain::heads, units, unit}}); }

}  // namespace

Count projected_width(const LinearAttentionBlock& block) {
  return 2 * (block.key_heads * block.key_head_dim + block.value_heads * (block.value_head_dim + 1));
}

Count projected_width(const MambaBlock& block) {
  return block.heads * (2 * block.head_dim + 1) + 2 * block.groups * block.state_size;
}

void add_scan(Module& parent, const LinearAttentionBlock& block, const Kernels& kernels) {
  const op::Extent values{Domain::heads, block.value_heads, block.value_head_dim};
  const Count channels = 2 * block.key_heads * block.key_head_dim + block.value_heads * block.value_head_dim;
  parent.add(exchange(block.key_heads, projected_width(block) / block.key_heads));
  parent.add(causal_convolution(channels, block.conv_kernel, false, binary));
  parent.add(
      function(op::DeltaRule{block}, {per_head("dt_bias", block.value_heads), per_head("A_log", block.value_heads)}));
  if (kernels.fused) {
    parent.add(
        fused_gated_norm(values, {.name = "weight", .rows = values.unit, .partial = Parameter::Partial::always}));
  } else {
    // The gate is cast to fp32, which counts as two tensors. It is saved so, with its SiLU and the norm's output.
    constexpr op::Traffic cast = kernel(1, 2);
    constexpr op::Traffic forward = 2 * cast + kernel(2, 2) + kernel(3, 2);
    Kernels spelled_out = kernels;
    spelled_out.norm = Norm::rms;
    spelled_out.norm_kernel = op::NormKernel::eager;
    Module& norm = parent.add({.name = "norm"});
    norm.add(head_norm("", spelled_out, values.units, values.unit));
    norm.add(function(op::Elementwise{"gated norm", values, forward, 3 * cast + 3 * kernel(4, 2), 5, 6}));
  }
  parent.add(exchange(values.units, values.unit));
}

void add_scan(Module& parent, const MambaBlock& block) {
  const Count inner = block.heads * block.head_dim;
  // The gate, the input, B, C and the time steps each take an all-to-all.
  for (int tensor = 0; tensor < 2; ++tensor) parent.add(exchange(block.heads, block.head_dim));
  for (int tensor = 0; tensor < 2; ++tensor) parent.add(exchange(block.groups, block.state_size));
  parent.add(exchange(block.heads, 1));
  // Backward runs the convolution again, since the scan does not save its input.
  parent.add(causal_convolution(inner + 2 * block.groups * block.state_size, block.conv_kernel, block.conv_bias,
                                unary + binary));
  parent.add(function(op::StateSpaceScan{block},
                      {per_head("dt_bias", block.heads), per_head("A_log", block.heads), per_head("D", block.heads)}));
  parent.add(exchange(block.heads, block.head_dim));
  parent.add(fused_gated_norm({Domain::heads, block.heads, block.head_dim}, per_head("weight", inner)));
}

}  // namespace tutti
