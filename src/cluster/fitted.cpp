// Written by scripts/refit. constants.cpp says what each constant means.

#include "cluster/presets.hpp"

namespace tutti {
namespace {

constexpr ScopedValue fitted_table[] = {
    {"", "device.sustained_rate", 0.993},
    {"", "kernels.overlap_slowdown", 0.0824},
    {"ampere", "device.sustained_rate", 0.936},
    {"ampere", "device.host_slowdown", 0.949},
    {"hopper", "device.sustained_rate", 0.974},
    {"hopper", "device.host_slowdown", 1.14},
    {"blackwell", "device.sustained_rate", 1.07},
    {"blackwell", "device.host_slowdown", 0.994},
    {"a100-sxm-40gb", "device.sustained_rate", 0.926},
    {"a100-sxm-80gb", "device.sustained_rate", 0.891},
    {"b200", "device.sustained_rate", 0.987},
    {"gb200", "device.sustained_rate", 1.09},
    {"gb300", "device.sustained_rate", 1.22},
    {"h100-96gb-hbm2e-500w", "device.sustained_rate", 0.943},
    {"h100-sxm-80gb", "device.sustained_rate", 0.937},
    {"h200-sxm-141gb", "device.sustained_rate", 1.02},
    {"", "*.launch_us", 46.4},
    {"", "megatron.launch_us", 47.3},
    {"", "fsdp2.launch_us", 46.5},
    {"", "nanotron.launch_us", 54.4},
    {"", "*.call_us", 36.6},
    {"", "*.step_ms", 6.12},
    {"", "megatron.step_ms", 4.45},
    {"", "fsdp2.step_ms", 7.07},
    {"", "nanotron.step_ms", 6.1},
    {"", "*.straggler_share", 0.00497},
    {"", "megatron.straggler_share", 0.000972},
    {"", "fsdp2.straggler_share", 0.0198},
    {"", "nanotron.straggler_share", 0.00763},
    {"", "megatron.overlap_share", 0.676},
    {"", "fsdp2.overlap_share", 1.08},
    {"", "nanotron.overlap_share", 1.09},
    {"", "*.nvlink_share", 0.944},
    {"", "megatron.nvlink_share", 0.949},
    {"", "fsdp2.nvlink_share", 0.948},
    {"", "nanotron.nvlink_share", 0.941},
    {"", "*.skew_us", 27.7},
    {"", "*.network_share", 0.781},
    {"", "megatron.network_share", 0.75},
    {"", "fsdp2.network_share", 0.782},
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
