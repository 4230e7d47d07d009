#pragma once

#include <span>

#include "cluster/constant_row.hpp"

namespace tutti {

/// Of the link between the GPUs of a domain, whether that is NVLink, PCIe or a mesh.
struct NvlinkConstants {
  double efficiency;
  double start_us;
  double hop_us;
  double ramp_us;
  double own_step;
  double ll_share;
  double ll128_share;
  double ll128_latency;
  double simple_latency;
  double switch_efficiency;
  double switch_us;
  double switch_chunk_kib;
  double direct_efficiency;
  double direct_peer_us;
  double mixed_efficiency;
  double pcie_efficiency;
  double socket_efficiency;
};

struct NetworkConstants {
  double efficiency;
  double latency_us;
  double message_us;
  double ll_share;
  double ll128_share;
  double ll128_latency;
  double simple_latency;
  double tree_efficiency;
  double tree_fill;
  double all_to_all_efficiency;
  double channel_gb_per_s;
};

std::span<const ConstantRow<NvlinkConstants>> nvlink_constant_rows();
std::span<const ConstantRow<NetworkConstants>> network_constant_rows();

}  // namespace tutti
