// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"", "device.sustained_rate", 0.902},
    {"", "device.sustained_fp8_rate", 1.28},
    {"", "kernels.overlap_slowdown", 0.221},
    {"ampere", "device.sustained_rate", 0.884},
    {"ampere", "device.host_slowdown", 0.946},
    {"hopper", "device.sustained_rate", 0.864},
    {"hopper", "device.sustained_fp8_rate", 1.28},
    {"hopper", "device.host_slowdown", 1.21},
    {"blackwell", "device.sustained_rate", 0.951},
    {"blackwell", "device.sustained_fp8_rate", 1.3},
    {"blackwell", "device.host_slowdown", 0.965},
    {"a100-sxm-40gb", "device.sustained_rate", 0.863},
    {"a100-sxm-80gb", "device.sustained_rate", 0.889},
    {"b200", "device.sustained_rate", 0.976},
    {"gb200", "device.sustained_rate", 0.909},
    {"gb300", "device.sustained_rate", 1.02},
    {"h100-96gb-hbm2e-500w", "device.sustained_rate", 0.818},
    {"h100-sxm-80gb", "device.sustained_rate", 0.875},
    {"h200-sxm-141gb", "device.sustained_rate", 0.862},
    {"", "*.launch_us", 45.2},
    {"", "megatron.launch_us", 47.3},
    {"", "fsdp2.launch_us", 45.3},
    {"", "nanotron.launch_us", 51.3},
    {"", "*.call_us", 36.9},
    {"", "*.step_ms", 7.21},
    {"", "megatron.step_ms", 5.11},
    {"", "fsdp2.step_ms", 9.25},
    {"", "nanotron.step_ms", 7.06},
    {"", "*.straggler_share", 0.00164},
    {"", "megatron.overlap_share", 0.619},
    {"", "fsdp2.overlap_share", 1.51},
    {"", "nanotron.overlap_share", 1.15},
    {"", "*.nvlink_share", 0.942},
    {"", "megatron.nvlink_share", 0.949},
    {"", "fsdp2.nvlink_share", 0.944},
    {"", "nanotron.nvlink_share", 0.942},
    {"", "*.skew_us", 28.5},
    {"", "*.network_share", 0.834},
    {"", "megatron.network_share", 0.828},
    {"", "fsdp2.network_share", 0.834},
};

constexpr FamilyError family_table[] = {
    {"ampere", {.median = 0.099, .p90 = 0.241}},
    {"blackwell", {.median = 0.080, .p90 = 0.146}},
    {"hopper", {.median = 0.095, .p90 = 0.196}},
};

}  // namespace

std::span<const ScopedValue> fitted_values() { return fitted_table; }

MeasuredError left_out_error() { return {.median = 0.088, .p90 = 0.211}; }
std::span<const FamilyError> family_errors() { return family_table; }
MeasuredError calibrated_error() { return {.median = 0.049, .p90 = 0.146}; }

}  // namespace tutti
