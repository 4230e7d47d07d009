#pragma once

#include "cluster/cluster.hpp"

namespace tutti {

/// H100 nodes whose links carry their line rate without latency, so that collectives follow closed forms.
/// NVLink carries 100 GB/s, unless the shape says otherwise.
inline Cluster ideal_cluster(const Options& shape) {
  Warnings warnings;
  Cluster cluster = make_cluster(shape, find_cluster_preset("h100"), warnings);
  cluster.rings_only = true;
  cluster.gpu_link_gb_per_s = shape.number("gpu_link_gb_per_s").value_or(100);
  cluster.constants.nvlink = {
      .efficiency = 1, .direct_efficiency = 1, .mixed_efficiency = 1, .pcie_efficiency = 1, .socket_efficiency = 1};
  cluster.constants.network = {
      .efficiency = 1, .tree_efficiency = 1, .all_to_all_efficiency = 1, .channel_gb_per_s = 1000};
  return cluster;
}

}  // namespace tutti
