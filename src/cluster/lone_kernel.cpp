#include "cluster/lone_kernel.hpp"

#include <cmath>

#include "base/numbers.hpp"
#include "cluster/kernel_model.hpp"
#include "cluster/token_cost.hpp"

namespace tutti {
namespace {

double real(Count count) { return static_cast<double>(count); }

/// Of `places`, how many at least one of so many even draws reaches.
double places_reached(double places, double draws) { return places * (1 - std::pow(1 - 1 / places, draws)); }

class LoneKernelTimer {
 public:
  LoneKernelTimer(const Cluster& cluster, OperandType type)
      : cluster_(cluster),
        device_(cluster.device),
        type_(type),
        width_(operand_bytes(type)),
        narrow_(narrow_type_constants(cluster.constants, type)),
        bytes_per_s_(device_.memory_gb_per_s * 1e9) {}

  double operator()(const LoneMatmul& matmul) const {
    const double seconds = matmul_seconds(cluster_, matmul.shape, type_, Pace::alone);
    if (!matmul.casts_input || narrow_ == nullptr) return seconds;
    const double bytes = real(matmul.shape.batch) * real(matmul.shape.m) * real(matmul.shape.k) * (2 + width_);
    return seconds + narrow_->cast_us * 1e-6 + bytes / (bytes_per_s_ * narrow_->cast_efficiency);
  }

  double operator()(const LoneAttention& attention) const {
    require_library(device_, attention.shape);
    return attention_seconds(cluster_, attention, type_, Pace::alone);
  }

  // The heads that share a key are the rows of one tile, so a multiprocessor takes as long for few of them as for 64.
  double operator()(const DecodeAttention& attention) const {
    constexpr double rotary_dim = 64;
    constexpr double tile_rows = 64;
    const DecodeConstants& decode = cluster_.constants.decode;
    const auto factor = [&](double fp8, double latent) {
      return (narrow_ != nullptr ? fp8 : 1) * (attention.latent ? latent : 1);
    };
    const double caches = real(attention.sequences) * real(attention.kv_heads);
    const double group = real(attention.heads) / real(attention.kv_heads);
    const double keys = real(attention.keys);
    const double head_dim = real(attention.head_dim);
    const double cached = attention.latent ? head_dim : 2 * head_dim;
    const double multiplied = attention.latent ? 2 * head_dim - std::min(rotary_dim, head_dim) : cached;

    const double memory_s = caches * keys * cached * width_ /
                            (bytes_per_s_ * decode.memory_efficiency *
                             factor(decode.fp8_memory_efficiency, decode.latent_memory_efficiency));
    const double gemms_s = 2 * caches * group * keys * multiplied / (device_.peak_tflops * 1e12 * decode.efficiency);
    const double tiles_s = caches * std::ceil(group / tile_rows) * (keys + decode.ramp) * std::cbrt(cached / 256) *
                           decode.key_ns * 1e-9 * factor(decode.fp8_key, decode.latent_key) / device_.multiprocessors;
    const double launch_us = decode.launch_us * factor(decode.fp8_launch, decode.latent_launch) +
                             decode.latency_us * std::log2(1 + keys / 256);
    return overlapped(std::max(gemms_s, tiles_s), memory_s, decode.blend) + launch_us * 1e-6;
  }

  // Only experts that get a token have their weights read.
  double operator()(const ExpertMlp& mlp) const {
    const ExpertConstants& experts = cluster_.constants.experts;
    const double hidden = real(mlp.hidden);
    const double ffn = real(mlp.ffn);
    const double choices = real(mlp.tokens) * real(mlp.top_k);
    const double rows = choices / real(mlp.gpus);
    const double active = std::max(1.0, std::min(real(mlp.experts) / real(mlp.gpus), rows));

    const double ramp = experts.ramp * (narrow_ != nullptr ? narrow_->expert_ramp : 1);
    const double rate =
        peak_flops_of(device_, type_) * experts.efficiency * (narrow_ != nullptr ? narrow_->expert_efficiency : 1);
    const double flops =
        2 * std::hypot(rows, active * experts.least_rows) * (2 * ffn * (hidden + ramp) + hidden * (ffn + ramp));
    const double weights_s = active * 3 * ffn * hidden * width_ / (bytes_per_s_ * experts.memory_efficiency);

    const double activations =
        experts.row_passes * rows * (4 * hidden + 3 * ffn) + experts.token_passes * real(mlp.tokens) * hidden;
    const double launch_us = experts.launch_us * (narrow_ != nullptr ? narrow_->expert_launch : 1) +
                             experts.latency_us * std::sqrt(hidden + ffn) / 64;
    return overlapped(flops / rate, weights_s, experts.blend) + 2 * activations / bytes_per_s_ +
           choices * experts.routing_ns * 1e-9 + launch_us * 1e-6;
  }

  double operator()(const RowKernel& kernel) const {
    struct Traffic {
      double tensors;
      double KernelConstants::* efficiency;
    };
    // In the order of RowKernel::Kind.
    constexpr auto traffic = std::to_array<Traffic>({{3, &KernelConstants::memory_efficiency},
                                                     {3, &KernelConstants::swiglu_efficiency},
                                                     {2, &KernelConstants::norm_efficiency},
                                                     {3, &KernelConstants::norm_backward_efficiency},
                                                     {2, &KernelConstants::compiled_norm_efficiency},
                                                     {3, &KernelConstants::compiled_norm_backward_efficiency}});
    const auto [tensors, efficiency] = traffic[static_cast<std::size_t>(kernel.kind)];
    const KernelConstants& kernels = cluster_.constants.kernels;
    const double bytes = tensors * real(kernel.rows) * real(kernel.columns) * width_;
    const double rate = bytes_per_s_ * kernels.*efficiency;
    if (kernel.kind >= RowKernel::Kind::norm) return bytes / rate + kernels.norm_us * 1e-6;
    // These read what a GEMM has just written.
    const double resident = kernels.resident_share * device_.cache_mib * mib;
    return bytes * bytes / (bytes + resident) / rate + kernels.gap_us * 1e-6;
  }

  double operator()(const ExpertTraffic& traffic) const {
    constexpr double most_nodes_of_token = 4;
    const double nodes = real(ceil_div(traffic.gpus, cluster_.nvlink_domain));
    const double open_nodes = std::min(nodes, most_nodes_of_token);
    if (nodes > 1) require_room_for(cluster_, traffic.gpus);
    const TokenCopies copies{
        .tokens = real(traffic.tokens),
        .token_bytes = real(traffic.hidden) * width_,
        .ranks = real(traffic.gpus),
        .domains = nodes,
        .ranks_reached = places_reached(real(traffic.gpus) / nodes * open_nodes, real(traffic.top_k)),
        .domains_reached = places_reached(open_nodes, real(traffic.top_k))};
    return token_kernel_cost(cluster_, TokenRouting::Library::deepep, traffic.combine, copies).device_s;
  }

 private:
  const Cluster& cluster_;
  const DeviceSpec& device_;
  OperandType type_;
  double width_;
  const NarrowTypeConstants* narrow_;
  double bytes_per_s_;
};

}  // namespace

double seconds_alone(const Cluster& cluster, const LoneKernel& kernel) {
  return std::visit(LoneKernelTimer(cluster, kernel.type), kernel.work);
}

}  // namespace tutti
