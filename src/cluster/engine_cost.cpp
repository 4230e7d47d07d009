// Where a serving engine's costs differ from a training framework's. docs/serving.md gives the equations.

#include <algorithm>
#include <cmath>

#include "base/numbers.hpp"
#include "cluster/cost.hpp"

namespace tutti {

namespace {

/// The kernels that were timed alone are SGLang's. Other engines' whole steps read the cache faster than those do.
double streamed_cache_s(const Cluster& cluster, const DecodeAttention& attention) {
  const GemmConstants& gemm = cluster.constants.gemm;
  const Matmul scores = attention.gemms().front();
  const double bytes = 2 * static_cast<double>(scores.batch) * static_cast<double>(scores.n) *
                       static_cast<double>(scores.k * bytes_of(attention.dtype));
  return bytes / (cluster.device.memory_gb_per_s * 1e9 * gemm.memory_efficiency) +
         (gemm.launch_us + gemm.latency_us) * 1e-6;
}

}  // namespace

// Kernels start from a CUDA graph. A step that has none lists its launches as host operations.
Cost CostModel::engine_kernel(const Kernel& kernel, double device_s) const {
  if (std::holds_alternative<ElementwiseKernel>(kernel)) return {.device_s = device_s};
  if (const auto* decode = std::get_if<DecodeAttention>(&kernel); decode != nullptr && !decode->latent)
    device_s = std::min(device_s, streamed_cache_s(*cluster_, *decode) * kernel_scale_);
  const Constants& constants = cluster_->constants;
  const auto* operations = std::get_if<HostOperations>(&kernel);
  if (operations == nullptr)
    return {.device_s = std::max(device_s / 2, device_s - constants.engine.graph_saving_us * 1e-6 * kernel_scale_)};
  const double host_s = static_cast<double>(operations->count) * constants.engine.operation_us * 1e-6 *
                        constants.device.host_slowdown * constants.device.time_scale;
  return cluster_->host_is_device ? Cost{.device_s = host_s} : Cost{.host_s = host_s};
}

// Over peer memory, each rank reads all the others' buffers in one pass, or sums a share and then gathers in two.
std::optional<Cost> CostModel::engine_all_reduce(Count bytes, const Placement& placement) const {
  constexpr Count most_bytes = 8 * mib;
  const GpuLink link = cluster_->gpu_link;
  const bool all_are_peers = link == GpuLink::pcie ? placement.ranks == 2 : link != GpuLink::pcie_no_peer;
  if (bytes > most_bytes || placement.domains > 1 || !all_are_peers || cluster_->host_is_device) return std::nullopt;

  const Constants& constants = cluster_->constants;
  const auto peers = static_cast<double>(placement.ranks - 1);
  // Without a switch, the links to GPUs outside the group lie idle.
  const bool direct = link == GpuLink::nvlink || link == GpuLink::mesh;
  const double rate = cluster_->gpu_link_gb_per_s * 1e9 * constants.nvlink.efficiency *
                      (direct ? peers / static_cast<double>(cluster_->nvlink_domain - 1) : 1);
  const double pass_s = constants.engine.all_reduce_us * 1e-6 * std::log2(peers + 1);
  const double in_one = peers * static_cast<double>(bytes);
  const double in_two = 2 * in_one / (peers + 1);
  const bool one_pass = in_one / rate <= pass_s + in_two / rate;
  Cost cost{.bytes = {one_pass ? in_one : in_two}};
  cost.wire_s[nvlink] = cost.bytes[nvlink] / rate * constants.device.time_scale;
  cost.device_s = (one_pass ? 1 : 2) * pass_s * constants.device.time_scale + cost.wire_s[nvlink];
  return cost;
}

}  // namespace tutti
