#pragma once

#include <array>

#include "parallel/data_parallel/strategy.hpp"
#include "parallel/host_link.hpp"

// Each chunk keeps its parameters and gradients in contiguous buffers, which are cut into buckets: Megatron Core's
// DistributedDataParallel, with or without its distributed optimizer.

namespace tutti {

struct GradientBufferOptions {
  bool distributed_optimizer = false;  ///< ZeRO-1.
  bool shards_gradients = false;       ///< ZeRO-2, beside that: see sharded_gradients.hpp.
  bool experts_apart = false;          ///< Experts have buffers and an optimizer of their own.
  bool overlap_grad_reduce = false;
  bool overlap_param_gather = false;
  bool align_grad_reduce = true;    ///< All stages start reducing at the same time.
  bool align_param_gather = false;  ///< All stages start gathering at the same time.
  Count bucket_elems = 0;           ///< 0 for no limit.
  bool pad_buckets_for_bandwidth = false;
  bool average_in_collective = false;
  bool fp8_param_gather = false;
  bool nvfp4 = false;                      ///< What is called FP8 here has four bits.
  bool precision_aware_optimizer = false;  ///< It reads the gradients as they are, and not from an fp32 copy.
  bool per_token_loss = false;
  bool scales_loss = false;
  bool checks_for_nan = true;
  bool counts_zeros = false;
  Optimizer optimizer;

  /// Of so many elements of quantised matrices. NVFP4 has a scale of one byte for each 16.
  Count narrow_bytes(Count elems) const { return nvfp4 ? elems / 2 + elems / 16 : elems; }

  bool operator==(const GradientBufferOptions&) const = default;
};

struct GradientBufferGroups {
  GroupId world = 0;
  GroupId tp = 0;
  GroupId pp = 0;
  GroupId replicas = 0;  ///< The ranks that hold the same dense parameters.
  GroupId expert_replicas = 0;
  GroupId model = 0;  ///< Those that together hold each dense parameter once.
  GroupId expert_model = 0;
  GroupId stage = 0;
  GroupId embedding = 0;  ///< Those that hold copies of a tied embedding.

  /// With several instances of the distributed optimizer. Each list has the dense parameters' group and the experts'.
  struct Instances {
    std::array<GroupId, 2> within{};
    std::array<GroupId, 2> across{};
    GroupId holders = 0;  ///< All ranks of one instance.
  };
  std::optional<Instances> instances;
  std::optional<HostLink> host;  ///< With offload.
};

/// Stages that hold the same chunks share their buckets and blocks.
class GradientBuffers {
 public:
  GradientBuffers(Workload& workload, const GradientBufferGroups& groups, const GradientBufferOptions& options);
  ~GradientBuffers();

  /// The result must not outlive this.
  std::unique_ptr<DataParallel> wrap(const Stage& stage);

 private:
  struct Shared;
  class OnStage;

  std::unique_ptr<Shared> shared_;
};

StateBytes state_bytes(const GradientBufferOptions& options, Count dense_shards, Count expert_shards);

}  // namespace tutti
