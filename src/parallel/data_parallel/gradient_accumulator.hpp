#pragma once

#include "parallel/data_parallel/strategy.hpp"

namespace tutti {

struct AccumulatorOptions {
  bool shards_optimizer = false;  ///< ZeRO-1.
  bool takes_norm = true;
  Count bucket_bytes = 0;
  Optimizer optimizer;  ///< With master weights, gradients are added to an fp32 buffer after each backward pass.

  /// DDP reduces the gradients, unless ZeRO-1 does so from the fp32 buffer.
  bool uses_ddp(Count replicas) const { return replicas > 1 && !(shards_optimizer && optimizer.master_weights); }
};

struct AccumulatorGroups {
  GroupId replicas = 0;
  GroupId tp = 0;
  GroupId model = 0;      ///< The ranks that together hold one replica.
  GroupId embedding = 0;  ///< Those that hold copies of a tied embedding.
};

/// Gradients accumulate in one flat buffer, which is reduced whole or by a hook of DDP's.
std::unique_ptr<DataParallel> make_gradient_accumulator(Workload& workload, const Stage& stage,
                                                        const AccumulatorGroups& groups,
                                                        const AccumulatorOptions& options);

StateBytes state_bytes(const AccumulatorOptions& options, Count replicas);

}  // namespace tutti
