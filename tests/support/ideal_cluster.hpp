#pragma once

#include "cluster/cluster.hpp"

namespace tutti {

/// H100 nodes whose links carry their line rate without latency, so that collectives follow closed forms.
/// NVLink carries 100 GB/s.
inline Cluster ideal_cluster(const Options& shape) {
  Warnings warnings;
  Cluster cluster = make_cluster(shape, find_cluster_preset("h100"), warnings);
  cluster.rings_only = true;
  cluster.constants.nvlink = {.gb_per_s = 100, .efficiency = 1, .direct_efficiency = 1, .mixed_efficiency = 1};
  cluster.constants.network = {
      .efficiency = 1, .tree_efficiency = 1, .all_to_all_efficiency = 1, .send_gb_per_s = 1000};
  return cluster;
}

}  // namespace tutti
