#include "cluster/kernel_model.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/numbers.hpp"

namespace tutti {
namespace {

/// A kernel that starts from idle has felt half of the power limit's effect after this long.
constexpr double throttle_onset_s = 800e-6;
/// A server alternates prompts with decoding, which is bound by memory and draws less power.
constexpr double felt_in_serving = 0.5;
/// Of the time to read operands from memory, what reading them from the cache saves.
constexpr double cache_saving = 0.75;

/// In a step of training, the kernel feels the share `felt` of what `sustained_rate` takes away.
double throttled(const Cluster& cluster, double burst_s, double throttle, Pace pace, double felt) {
  if (pace != Pace::alone) {
    const double rate = cluster.constants.device.sustained_rate;
    const double share = pace == Pace::served ? felt_in_serving : felt;
    return burst_s * (1 + throttle) / std::max(rate, std::lerp(1.0, rate, share));
  }
  const double square = burst_s * burst_s;
  return burst_s * (1 + throttle * square / (square + throttle_onset_s * throttle_onset_s));
}

double padded_to(double length, double multiple) { return std::ceil(length / multiple) * multiple; }

double cached_share(double bytes, double room) {
  const double square = room * room / (bytes * bytes);
  return square * square / (1 + square * square);
}

}  // namespace

void require_library(const DeviceSpec& device, const Attention& attention) {
  using enum AttentionLibrary;
  if (attention.library == unnamed) return;
  if (attention.dtype == DType::fp32)
    fail("{} attention has no fp32: leave out --attention-kernel", name_of(attention.library));
  const DeviceFamily& family = family_of(device);
  if (attention.library == flash2 ? family.flash2 : attention.library == flash3 ? family.flash3 : family.cudnn) return;
  fail("{} cannot run {} attention: choose another --attention-kernel, or none", device.name,
       name_of(attention.library));
}

double peak_flops_of(const DeviceSpec& device, OperandType type) {
  using enum OperandType;
  const double tflops = type == fp32                   ? device.fp32_tflops
                        : type == bf16 || type == fp16 ? device.peak_tflops
                        : type == nvfp4                ? device.fp4_tflops
                                                       : device.fp8_tflops;
  if (tflops == 0 || (type == bf16 && device.family == "volta")) {
    fail("{} cannot compute in {}: choose another --dtype", device.name,
         operand_type_names[static_cast<std::size_t>(type)]);
  }
  return tflops * 1e12;
}

OperandType operand_type_of(DType dtype) {
  if (dtype == DType::bf16) return OperandType::bf16;
  return bytes_of(dtype) == 1 ? OperandType::fp8 : bytes_of(dtype) == 2 ? OperandType::fp16 : OperandType::fp32;
}

double operand_bytes(OperandType type) {
  using enum OperandType;
  return type == fp32 ? 4 : type == bf16 || type == fp16 ? 2 : type == nvfp4 ? 0.5 + 1.0 / 16 : 1;
}

const NarrowTypeConstants* narrow_type_constants(const Constants& constants, OperandType type) {
  using enum OperandType;
  // No GEMM in MXFP8 was timed. The tensor cores apply its scales, as they do plain FP8's.
  if (type == fp8 || type == mxfp8) return &constants.fp8;
  return type == fp8_block ? &constants.fp8_block : type == nvfp4 ? &constants.fp4 : nullptr;
}

// The output is cut into tiles, and each multiprocessor works through one tile at a time.
double matmul_seconds(const Cluster& cluster, const Matmul& matmul, OperandType type, Pace pace) {
  const DeviceSpec& device = cluster.device;
  const GemmConstants& gemm = cluster.constants.gemm;
  const auto m = static_cast<double>(matmul.m);
  const auto n = static_cast<double>(matmul.n);
  const auto k = static_cast<double>(matmul.k);
  const auto batch = static_cast<double>(matmul.batch);
  if (m * n * k * batch == 0) return gemm.launch_us * 1e-6;
  const double width = operand_bytes(type);
  const double tile = cluster.constants.device.tile;

  const double in_half_tiles = padded_to(m, tile / 2) * padded_to(n, tile / 2);
  const double outputs =
      pace == Pace::served && m < tile / 2
          ? batch * padded_to(m, tile / 8) * n
          : batch * (in_half_tiles + gemm.padding * (padded_to(m, tile) * padded_to(n, tile) - in_half_tiles));
  const double idle = std::min(gemm.tail * (device.multiprocessors - 1) * tile * tile, gemm.most_idle * outputs);
  double ramp = matmul.accumulate ? gemm.ramp * gemm.accumulate_ramp : gemm.ramp;
  double rate = peak_flops_of(device, type) * gemm.efficiency;
  double latency_us = gemm.latency_us * std::sqrt(k / 4096);
  if (const NarrowTypeConstants* narrow = narrow_type_constants(cluster.constants, type)) {
    rate *= narrow->efficiency;
    ramp *= narrow->ramp;
    latency_us *= narrow->latency;
    if (pace != Pace::alone && width == 1) rate *= cluster.constants.device.sustained_fp8_rate;
  }
  if (matmul.grouped) rate *= gemm.grouped_efficiency;
  // In a weight's gradient, k counts tokens, which are rows and need no alignment.
  const bool aligned = matmul.n % 8 == 0 && (matmul.k % 8 == 0 || matmul.accumulate || matmul.grouped);
  if (width <= 2 && !aligned) rate *= gemm.unaligned_efficiency;
  const double side = std::min({m, n, k});
  const double felt = side / (side + cluster.constants.device.sustained_width);
  const double arithmetic_s = throttled(cluster, 2 * (outputs + idle) * (k + ramp) / rate, gemm.throttle, pace, felt);

  const double bytes = batch * ((m + n) * k * width + m * n * std::max(width, 2.0));
  double memory_s = bytes / (device.memory_gb_per_s * 1e9 * gemm.memory_efficiency);
  if (pace == Pace::alone)
    memory_s *= 1 - cache_saving * cached_share(bytes, gemm.cache_share * device.cache_mib * mib);

  return overlapped(arithmetic_s, memory_s, gemm.blend) + (gemm.launch_us + latency_us) * 1e-6;
}

// Forward makes two GEMMs for each visible pair. Backward repeats the first and adds four. The softmax runs beside
// them, on other units.
double attention_seconds(const Cluster& cluster, const LoneAttention& attention, OperandType type, Pace pace) {
  const DeviceSpec& device = cluster.device;
  const AttentionConstants& own = cluster.constants.attention;
  const Attention& shape = attention.shape;
  const double rows = static_cast<double>(shape.heads) * static_cast<double>(shape.queries);
  const auto keys = static_cast<double>(shape.keys);
  const auto qk = static_cast<double>(round_up(shape.qk_dim, 32));
  const auto v = static_cast<double>(round_up(shape.v_dim, 32));
  const double width = operand_bytes(type);

  const double peak = peak_flops_of(device, type);
  const double wide_peak = width < 2 ? device.peak_tflops * 1e12 : peak;
  double rate = wide_peak * own.efficiency;
  double ramp = own.ramp * std::lerp(1.0, own.unmasked_ramp, std::clamp(2 * shape.visible - 1, 0.0, 1.0));
  double softmax = shape.backward ? own.backward_softmax_width : own.softmax_width;
  if (shape.backward) {
    rate *= own.backward_efficiency;
    ramp *= own.backward_ramp;
  }
  if (qk > 128) rate *= shape.backward ? own.backward_wide_efficiency : own.wide_efficiency;
  if (width < 2) softmax *= type == OperandType::mxfp8 ? own.mxfp8_softmax : own.fp8_softmax;
  double gemm_depth = (shape.backward ? 3 * qk + 2 * v : qk + v) * wide_peak / peak;
  if (shape.library == AttentionLibrary::flash2) {
    gemm_depth /= own.flash2_efficiency * (shape.backward ? own.flash2_backward_efficiency : 1);
    softmax *= own.flash2_softmax;
  } else if (shape.library == AttentionLibrary::flash3 || attention.prefill) {
    rate *= own.prefill_efficiency;
    ramp *= own.prefill_ramp;
  }

  const double idle_rows = std::min(own.tail * (device.multiprocessors - 1) * cluster.constants.device.tile, rows);
  const double pairs = (rows + idle_rows) * (keys * shape.visible + ramp);
  const double depth = overlapped(gemm_depth, softmax, own.softmax_blend);
  const double arithmetic_s = throttled(cluster, 2 * pairs * depth / rate, own.throttle, pace, 1);

  const double bytes_per_s = device.memory_gb_per_s * 1e9 * cluster.constants.gemm.memory_efficiency;
  const double kv_s = static_cast<double>(attention.kv_heads) * keys * (qk + v) * width / bytes_per_s;
  const double memory_s = (rows * (qk + v) * width / bytes_per_s + kv_s) * (shape.backward ? 2 : 1);

  return overlapped(arithmetic_s, memory_s, own.blend) + (attention.writes_cache ? 2 * own.cache_write * kv_s : 0) +
         own.launch_us * (shape.backward ? own.backward_launch : 1) * 1e-6;
}

}  // namespace tutti
