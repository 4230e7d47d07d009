#pragma once

#include "parallel/data_parallel/buckets.hpp"
#include "parallel/data_parallel/strategy.hpp"

namespace tutti {

struct DdpOptions {
  BucketRule buckets;               ///< In bytes of the stored type.
  std::optional<DType> wire_dtype;  ///< If a hook compresses the gradients.
  bool overlaps = true;
  bool no_sync = true;
  bool broadcast_buffers = true;
  bool find_unused_parameters = false;
  bool gradient_as_bucket_view = false;
  bool init_sync = true;
  Optimizer optimizer;  ///< Its weights' type is the stored one. It takes the gradients' norm if it clips.
};

/// PyTorch's DistributedDataParallel. On one rank it is the plain model, which has no buckets.
std::unique_ptr<DataParallel> make_ddp(Workload& workload, const Stage& stage, GroupId replicas,
                                       const DdpOptions& options);

StateBytes state_bytes(const DdpOptions& options, Count replicas);

}  // namespace tutti
