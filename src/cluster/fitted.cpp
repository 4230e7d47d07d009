// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"", "device.sustained_rate", 0.908},
    {"", "device.sustained_fp8_rate", 1.31},
    {"", "kernels.overlap_slowdown", 0.187},
    {"ampere", "device.sustained_rate", 0.892},
    {"ampere", "device.host_slowdown", 0.946},
    {"hopper", "device.sustained_rate", 0.869},
    {"hopper", "device.sustained_fp8_rate", 1.3},
    {"hopper", "device.host_slowdown", 1.21},
    {"blackwell", "device.sustained_rate", 0.958},
    {"blackwell", "device.sustained_fp8_rate", 1.34},
    {"blackwell", "device.host_slowdown", 0.965},
    {"a100-sxm-40gb", "device.sustained_rate", 0.869},
    {"a100-sxm-80gb", "device.sustained_rate", 0.899},
    {"b200", "device.sustained_rate", 0.976},
    {"gb200", "device.sustained_rate", 0.932},
    {"gb300", "device.sustained_rate", 1.02},
    {"h100-96gb-hbm2e-500w", "device.sustained_rate", 0.819},
    {"h100-sxm-80gb", "device.sustained_rate", 0.877},
    {"h200-sxm-141gb", "device.sustained_rate", 0.873},
    {"", "*.launch_us", 45.2},
    {"", "megatron.launch_us", 47.3},
    {"", "fsdp2.launch_us", 45.2},
    {"", "nanotron.launch_us", 51.3},
    {"", "*.call_us", 37.1},
    {"", "*.step_ms", 7.23},
    {"", "megatron.step_ms", 5.22},
    {"", "fsdp2.step_ms", 9.11},
    {"", "nanotron.step_ms", 7.09},
    {"", "*.straggler_share", 0.00161},
    {"", "megatron.overlap_share", 0.509},
    {"", "fsdp2.overlap_share", 1.67},
    {"", "nanotron.overlap_share", 1.15},
    {"", "*.nvlink_share", 0.95},
    {"", "megatron.nvlink_share", 0.958},
    {"", "fsdp2.nvlink_share", 0.951},
    {"", "nanotron.nvlink_share", 0.949},
    {"", "*.skew_us", 33},
    {"", "*.network_share", 0.778},
    {"", "megatron.network_share", 0.753},
    {"", "fsdp2.network_share", 0.774},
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
