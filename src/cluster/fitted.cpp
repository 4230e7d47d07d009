// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"", "device.sustained_rate", 0.9},
    {"", "device.sustained_fp8_rate", 1.28},
    {"", "kernels.overlap_slowdown", 0.179},
    {"ampere", "device.sustained_rate", 0.883},
    {"hopper", "device.sustained_rate", 0.861},
    {"hopper", "device.sustained_fp8_rate", 1.27},
    {"blackwell", "device.sustained_rate", 0.95},
    {"blackwell", "device.sustained_fp8_rate", 1.3},
    {"a100-sxm-40gb", "device.sustained_rate", 0.861},
    {"a100-sxm-80gb", "device.sustained_rate", 0.888},
    {"b200", "device.sustained_rate", 0.976},
    {"gb200", "device.sustained_rate", 0.907},
    {"gb300", "device.sustained_rate", 1.02},
    {"h100-96gb-hbm2e-500w", "device.sustained_rate", 0.815},
    {"h100-sxm-80gb", "device.sustained_rate", 0.872},
    {"h200-sxm-141gb", "device.sustained_rate", 0.857},
    {"", "*.launch_us", 48.3},
    {"", "megatron.launch_us", 44.7},
    {"", "fsdp2.launch_us", 48.4},
    {"", "nanotron.launch_us", 62.8},
    {"", "*.call_us", 37.5},
    {"", "*.step_ms", 7.16},
    {"", "megatron.step_ms", 5.09},
    {"", "fsdp2.step_ms", 9.09},
    {"", "nanotron.step_ms", 7.04},
    {"", "*.straggler_share", 0.00164},
    {"", "megatron.overlap_share", 0.613},
    {"", "fsdp2.overlap_share", 1.46},
    {"", "nanotron.overlap_share", 1.13},
    {"", "*.nvlink_share", 0.945},
    {"", "megatron.nvlink_share", 0.952},
    {"", "fsdp2.nvlink_share", 0.946},
    {"", "nanotron.nvlink_share", 0.943},
    {"", "*.skew_us", 29.2},
    {"", "*.network_share", 0.835},
    {"", "megatron.network_share", 0.83},
    {"", "fsdp2.network_share", 0.835},
};

constexpr FamilyError family_table[] = {
    {"ampere", {.median = 0.111, .p90 = 0.247}},
    {"blackwell", {.median = 0.080, .p90 = 0.146}},
    {"hopper", {.median = 0.096, .p90 = 0.198}},
};

}  // namespace

std::span<const ScopedValue> fitted_values() { return fitted_table; }

MeasuredError left_out_error() { return {.median = 0.094, .p90 = 0.215}; }
std::span<const FamilyError> family_errors() { return family_table; }
MeasuredError calibrated_error() { return {.median = 0.049, .p90 = 0.153}; }

}  // namespace tutti
