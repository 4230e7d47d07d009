// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"ampere", "device.clock", 1},
    {"hopper", "device.clock", 1},
    {"blackwell", "device.clock", 0.878},
    {"a100-sxm-80gb", "device.clock", 0.992},
    {"h100-sxm-80gb", "device.clock", 0.955},
    {"h100-96gb-hbm2e-500w", "device.clock", 0.872},
    {"h200-sxm-141gb", "device.clock", 1.02},
    {"b300", "device.clock", 1.05},
    {"gb200", "device.clock", 1.02},
    {"gb300", "device.clock", 1.16},
    {"ampere", "device.host_slowdown", 1.03},
    {"hopper", "device.host_slowdown", 1.02},
    {"blackwell", "device.host_slowdown", 0.982},
    {"", "kernels.gap_us", 1.63},
    {"ampere", "kernels.matmul_efficiency", 0.757},
    {"hopper", "kernels.matmul_efficiency", 0.709},
    {"blackwell", "kernels.matmul_efficiency", 0.543},
    {"ampere", "kernels.fp8_efficiency", 0.956},
    {"hopper", "kernels.fp8_efficiency", 0.951},
    {"blackwell", "kernels.fp8_efficiency", 0.971},
    {"ampere", "kernels.matmul_ramp", 105},
    {"hopper", "kernels.matmul_ramp", 106},
    {"blackwell", "kernels.matmul_ramp", 111},
    {"", "kernels.matmul_tail", 0.301},
    {"", "kernels.roofline_blend", 0.157},
    {"ampere", "kernels.attention_efficiency", 0.698},
    {"hopper", "kernels.attention_efficiency", 0.75},
    {"blackwell", "kernels.attention_efficiency", 0.64},
    {"ampere", "kernels.portable_attention_efficiency", 0.432},
    {"hopper", "kernels.portable_attention_efficiency", 0.292},
    {"blackwell", "kernels.portable_attention_efficiency", 0.172},
    {"ampere", "kernels.attention_backward_efficiency", 0.822},
    {"hopper", "kernels.attention_backward_efficiency", 0.835},
    {"blackwell", "kernels.attention_backward_efficiency", 0.82},
    {"", "kernels.attention_ramp", 179},
    {"ampere", "kernels.softmax_width", 19.9},
    {"hopper", "kernels.softmax_width", 19.9},
    {"blackwell", "kernels.softmax_width", 19.9},
    {"b300", "kernels.softmax_width", 9.95},
    {"gb300", "kernels.softmax_width", 9.95},
    {"ampere", "kernels.memory_efficiency", 0.877},
    {"hopper", "kernels.memory_efficiency", 0.876},
    {"blackwell", "kernels.memory_efficiency", 0.877},
    {"", "kernels.optimizer_efficiency", 0.861},
    {"", "kernels.overlap_slowdown", 0.205},
    {"", "megatron.launch_us", 44.5},
    {"", "megatron.call_us", 25.8},
    {"", "megatron.step_ms", 4.45},
    {"", "megatron.straggler_share", 0.00172},
    {"", "megatron.skew_us", 28.4},
    {"", "megatron.nvlink_share", 0.944},
    {"", "megatron.network_share", 0.714},
    {"", "megatron.overlap_share", 0.803},
    {"", "megatron.pass_efficiency", 0.992},
    {"", "deepspeed.launch_us", 48.2},
    {"", "deepspeed.call_us", 25.8},
    {"", "deepspeed.step_ms", 5.71},
    {"", "deepspeed.straggler_share", 0.00254},
    {"", "deepspeed.skew_us", 28.4},
    {"", "deepspeed.nvlink_share", 0.938},
    {"", "deepspeed.network_share", 0.755},
    {"", "deepspeed.pass_efficiency", 0.987},
    {"", "fsdp2.launch_us", 48.2},
    {"", "fsdp2.call_us", 25.8},
    {"", "fsdp2.step_ms", 6.15},
    {"", "fsdp2.straggler_share", 0.0036},
    {"", "fsdp2.skew_us", 28.4},
    {"", "fsdp2.nvlink_share", 0.94},
    {"", "fsdp2.network_share", 0.753},
    {"", "fsdp2.overlap_share", 1.26},
    {"", "fsdp2.pass_efficiency", 0.985},
    {"", "ddp.launch_us", 48.2},
    {"", "ddp.call_us", 25.8},
    {"", "ddp.step_ms", 5.71},
    {"", "ddp.straggler_share", 0.00254},
    {"", "ddp.skew_us", 28.4},
    {"", "ddp.nvlink_share", 0.938},
    {"", "ddp.network_share", 0.755},
    {"", "ddp.pass_efficiency", 0.987},
    {"", "nanotron.launch_us", 62.8},
    {"", "nanotron.call_us", 25.8},
    {"", "nanotron.step_ms", 5.55},
    {"", "nanotron.straggler_share", 0.00237},
    {"", "nanotron.skew_us", 28.4},
    {"", "nanotron.nvlink_share", 0.939},
    {"", "nanotron.network_share", 0.755},
    {"", "nanotron.overlap_share", 1.09},
    {"", "nanotron.pass_efficiency", 0.989},
};

constexpr FamilyError family_table[] = {
    {"ampere", {.median = 0.104, .p90 = 0.227}},
    {"blackwell", {.median = 0.180, .p90 = 0.342}},
    {"hopper", {.median = 0.135, .p90 = 0.239}},
};

}  // namespace

std::span<const ScopedValue> fitted_values() { return fitted_table; }

MeasuredError left_out_error() { return {.median = 0.125, .p90 = 0.261}; }
std::span<const FamilyError> family_errors() { return family_table; }
MeasuredError calibrated_error() { return {.median = 0.049, .p90 = 0.135}; }

}  // namespace tutti
