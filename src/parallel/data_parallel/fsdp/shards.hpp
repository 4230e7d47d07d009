#pragma once

#include "parallel/data_parallel/fsdp/hooks.hpp"
#include "parallel/parameter_groups.hpp"

namespace tutti {

/// A stage's shards and their optimizer. Subclasses write the passes.
class FsdpShards : public DataParallel {
 public:
  void allocate(BlockBuilder& block) override;
  void inspect_gradients(BlockBuilder& block) override;
  void update(BlockBuilder& block) override;

 protected:
  FsdpShards(Workload& workload, const Job& job, const Stage& stage, const FsdpMesh& mesh, const FsdpOptions& options);

  bool offloads() const { return options_.optimizer.on_host; }
  /// Of the sharded gradients, which `update` frees.
  Count device_gradient_bytes() const { return offloads() ? 0 : groups_.gradient_bytes(); }
  Count device_gradient_bytes(const FsdpUnit& unit) const {
    return offloads() ? 0 : unit.total(&FsdpGroup::trained_bytes);
  }

  Workload& workload_;
  const Job& job_;
  FsdpOptions options_;
  FsdpHooks hooks_;
  std::deque<FsdpUnits> chunks_;

 private:
  FsdpMesh mesh_;
  ParameterGroups groups_{options_.optimizer};
  Count stored_bytes_ = 0;
  Count expert_tensors_ = 0;  ///< Trained ones, in groups of their own.
};

}  // namespace tutti
