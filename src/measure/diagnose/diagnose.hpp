#pragma once

#include <functional>

#include "cluster/cluster.hpp"
#include "results/diagnose.hpp"

namespace tutti {

class Transport;

inline constexpr double gpu_tolerance = 0.15;

struct DiagnoseOptions {
  std::optional<Count> link_bytes;  ///< By default 4 MiB on a CPU and 128 MiB on a GPU.
  std::optional<double> tolerance;  ///< By default 0.35 on a CPU, which has other work too, and 0.15 on a GPU.
  double cluster_tolerance = 0.3;
  double compute_seconds = 0.1;  ///< For each test of a rank.
  bool all_pairs = false;
  /// While anything looks wrong all is measured again, up to this many times in all, and the best rates count. So a
  /// passing disturbance accuses nobody.
  Count most_passes = 5;
  const Cluster* cluster = nullptr;
};

/// Every rank calls this. The result is complete on rank 0. `so_far` is called before each test, with its description.
DiagnoseResult diagnose(Transport& transport, const DiagnoseOptions& options,
                        const std::function<void(const DiagnoseResult&, std::string_view next)>& so_far = nullptr);

}  // namespace tutti
