#pragma once

#include "parallel/data_parallel/strategy.hpp"
#include "parallel/host_link.hpp"

namespace tutti {

/// Sizes count elements.
struct ZeroOptions {
  int stage = 0;
  bool overlaps = false;
  Count reduce_bucket_size = 0;
  bool reduce_scatter = true;
  bool contiguous_gradients = true;
  DType communication_dtype = DType::bf16;
  bool checks_overflow = false;
  bool clips = true;
  Optimizer optimizer;  ///< Its gradients' type is the one in which they are accumulated.

  // Stages 1 and 2.
  bool multi_rank_all_reduce = true;
  bool round_robin_gradients = false;

  // Stage 3.
  Count prefetch_bucket_size = 0;
  Count max_live_parameters = 0;
  Count max_reuse_distance = 0;
  Count param_persistence_threshold = 0;
  Count model_persistence_threshold = 0;
  Count sub_group_size = 0;
  bool offloads_parameters = false;
  bool sequential_gathers = false;
  bool zero_init = false;
  bool memory_efficient_linear = true;
};

struct ZeroGroups {
  GroupId world = 0;
  GroupId shards = world;            ///< Fewer under MiCS, whose groups are replicas.
  std::optional<GroupId> replicas;   ///< Under MiCS.
  std::optional<GroupId> secondary;  ///< Under hpZ: the neighbours that share a second copy of the weights.
  std::optional<HostLink> host;      ///< With offload.
};

/// ZeRO's stages 0 to 3, for a pipeline stage that takes one micro-batch at a time.
std::unique_ptr<DataParallel> make_zero(Workload& workload, const Stage& stage, const ZeroGroups& groups,
                                        Count microbatches, const ZeroOptions& options);

StateBytes state_bytes(const ZeroOptions& options, Count shards, Count microbatches);

}  // namespace tutti
