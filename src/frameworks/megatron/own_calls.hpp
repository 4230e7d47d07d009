#pragma once

#include "frameworks/megatron/settings.hpp"

namespace tutti::megatron {

struct Groups {
  GroupId world = 0;
  GroupId tp = 0;
  GroupId cp = 0;
  GroupId dp = 0;
  GroupId pp = 0;
  GroupId tp_cp = 0;
  GroupId dp_cp = 0;  ///< The ranks that hold the same dense parameters.
  GroupId stage = 0;
  GroupId model = 0;
  GroupId embedding = 0;  ///< The first and the last stage.
  GroupId ep = 0;
  GroupId etp = 0;
  GroupId edp = 0;
  GroupId etp_ep = 0;
  GroupId expert_model = 0;
};

/// What Megatron's training script does around the model: it starts up, loads batches, checks and logs.
class OwnCalls {
 public:
  OwnCalls(Workload& workload, const Job& job, const Settings& settings, const Groups& groups)
      : workload_(workload), job_(job), settings_(settings), groups_(groups) {}

  void add_to_passes(Stages& stages) const;
  void set_up(BlockBuilder& block, const Stage& stage, DataParallel& replicas) const;
  void end_step(BlockBuilder& block, const Stage& stage, DataParallel& replicas) const;

 private:
  BlockId broadcast_batch(const Chunk& chunk) const;
  void share_fp8_scales(Stages& stages, Chunk& chunk) const;
  void log_router_losses(BlockBuilder& block, const Stage& stage) const;

  Workload& workload_;
  const Job& job_;
  const Settings& settings_;
  const Groups& groups_;
};

}  // namespace tutti::megatron
