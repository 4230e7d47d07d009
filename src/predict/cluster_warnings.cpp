#include "predict/cluster_warnings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "base/units.hpp"
#include "cluster/nccl_choice.hpp"
#include "predict/placement.hpp"

namespace tutti {

std::optional<Rejection> check_precision(const Job& job, const DeviceSpec& device) {
  const bool lacks = job.precision == Precision::mxfp8   ? !family_of(device).mxfp8
                     : job.precision == Precision::nvfp4 ? !family_of(device).nvfp4
                                                         : false;
  if (!lacks) return std::nullopt;
  return Rejection{"the device lacks the --dtype",
                   fmt::format("{} cannot compute in {}, so the job would not start: choose another --dtype",
                               device.name, name_of(job.precision))};
}

void warn_of_cluster(const Prediction& prediction, const Cluster& cluster, Warnings& warnings) {
  if (cluster.calibration_runs > 0 && !cluster.device.is_cpu() && prediction.mfu() > 1) {
    warnings.add(
        fmt::format("the step is predicted to beat the peak of {}: check the runs that the cluster was calibrated on",
                    cluster.device.name));
  }
  const Count nodes = ceil_div(prediction.gpus, cluster.gpus_per_node);
  const Count segment = prediction.segment_nodes.value_or(nodes);
  if (const Count last = last_segment_nodes(nodes, segment);
      cluster.segment_nodes == 0 && segment < nodes &&
      static_cast<double>(last * cluster.gpus_per_node) < most_nccl_rings) {
    warnings.add(fmt::format(
        "{} nodes leave a rack with only {}, whose network sets the pace of rings; a count that is whole racks or "
        "divides into large segments may be much faster",
        nodes, counted(last, "node")));
  }
  // A host has at least as much memory as its GPUs, as a rule.
  if (prediction.host_memory_gib >
      static_cast<double>(std::min(prediction.gpus, cluster.gpus_per_node)) * cluster.device.memory_gib) {
    warnings.add(
        fmt::format("offload takes {:.0f} GiB of a node's memory, and tutti does not know what yours has; --offload "
                    "none does without",
                    prediction.host_memory_gib));
  }
  const NcclList& algorithms = cluster.nccl.algorithms;
  if (!algorithms.allows(Collective::all_gather, NcclAlgorithm::ring) ||
      !algorithms.allows(Collective::broadcast, NcclAlgorithm::ring)) {
    warnings.add(
        fmt::format("a call that NCCL_ALGO={} leaves no algorithm is predicted as a ring, but NCCL fails it; to name "
                    "one for all-reduce alone, write 'ring;allreduce:tree'",
                    nccl_algorithms_text(algorithms)));
  }
}

}  // namespace tutti
