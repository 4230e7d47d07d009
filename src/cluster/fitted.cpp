// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"", "device.sustained_rate", 0.905},
    {"", "device.sustained_fp8_rate", 1.28},
    {"", "kernels.overlap_slowdown", 0.226},
    {"ampere", "device.sustained_rate", 0.888},
    {"ampere", "device.host_slowdown", 0.944},
    {"hopper", "device.sustained_rate", 0.867},
    {"hopper", "device.sustained_fp8_rate", 1.28},
    {"hopper", "device.host_slowdown", 1.2},
    {"blackwell", "device.sustained_rate", 0.953},
    {"blackwell", "device.sustained_fp8_rate", 1.31},
    {"blackwell", "device.host_slowdown", 0.965},
    {"a100-sxm-40gb", "device.sustained_rate", 0.866},
    {"a100-sxm-80gb", "device.sustained_rate", 0.892},
    {"b200", "device.sustained_rate", 0.976},
    {"gb200", "device.sustained_rate", 0.912},
    {"gb300", "device.sustained_rate", 1.02},
    {"h100-96gb-hbm2e-500w", "device.sustained_rate", 0.82},
    {"h100-sxm-80gb", "device.sustained_rate", 0.877},
    {"h200-sxm-141gb", "device.sustained_rate", 0.869},
    {"", "*.launch_us", 45.4},
    {"", "megatron.launch_us", 47.5},
    {"", "fsdp2.launch_us", 45.4},
    {"", "nanotron.launch_us", 51.5},
    {"", "*.call_us", 36.8},
    {"", "*.step_ms", 6.95},
    {"", "megatron.step_ms", 4.94},
    {"", "fsdp2.step_ms", 8.78},
    {"", "nanotron.step_ms", 6.8},
    {"", "*.straggler_share", 0.00166},
    {"", "megatron.overlap_share", 0.629},
    {"", "fsdp2.overlap_share", 1.51},
    {"", "nanotron.overlap_share", 1.14},
    {"", "*.nvlink_share", 0.943},
    {"", "megatron.nvlink_share", 0.95},
    {"", "fsdp2.nvlink_share", 0.944},
    {"", "nanotron.nvlink_share", 0.942},
    {"", "*.skew_us", 28.5},
    {"", "*.network_share", 0.834},
    {"", "megatron.network_share", 0.829},
    {"", "fsdp2.network_share", 0.834},
};

constexpr FamilyError family_table[] = {
    {"ampere", {.median = 0.101, .p90 = 0.243}},
    {"blackwell", {.median = 0.080, .p90 = 0.146}},
    {"hopper", {.median = 0.091, .p90 = 0.197}},
};

}  // namespace

std::span<const ScopedValue> fitted_values() { return fitted_table; }

MeasuredError left_out_error() { return {.median = 0.087, .p90 = 0.212}; }
std::span<const FamilyError> family_errors() { return family_table; }
MeasuredError calibrated_error() { return {.median = 0.060, .p90 = 0.157}; }

}  // namespace tutti
