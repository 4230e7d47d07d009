#pragma once

#include "parallel/data_parallel/fsdp/unit.hpp"
#include "workload/builder.hpp"

namespace tutti {

/// What one micro-batch does with its gradients.
struct FsdpSync {
  bool reduce_scatter = true;
  bool all_reduce = true;
};

/// What FSDP does around a unit's forward and backward. One gather and one reduce-scatter are in flight at most.
class FsdpHooks {
 public:
  FsdpHooks(const Job& job, const FsdpOptions& options, const FsdpMesh& mesh)
      : job_(&job), options_(&options), mesh_(mesh) {}

  void start_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward) const;
  /// Waits for the unit, and starts to gather `next` if there is one.
  void before_forward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const;
  void after_forward(BlockBuilder& block, const FsdpUnit& unit) const;
  void before_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const;
  /// `previous` is the unit whose reduce-scatter is in flight, if there is one.
  void after_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous, FsdpSync sync) const;
  /// For a unit whose output needs no gradient. `previous` has gathered it all the same, unless it is such a unit too.
  void skip_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous) const;
  void end_backward(BlockBuilder& block, const FsdpUnit& last, FsdpSync sync) const;

 private:
  Count gathered_bytes(const FsdpUnit& unit) const;
  /// What a unit keeps between forward and backward when it is resharded to fewer ranks.
  Count kept_bytes(const FsdpUnit& unit) const;
  /// Of its unsharded gradients.
  Count whole_bytes(const FsdpUnit& unit, DType dtype) const;
  void copy_out(BlockBuilder& block, const FsdpUnit& unit) const;
  void post_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward) const;
  void reduce(BlockBuilder& block, const FsdpUnit& unit, FsdpSync sync) const;
  Slot posted(Slot slot) const { return job_->overlap ? slot : no_slot; }

  const Job* job_;
  const FsdpOptions* options_;
  FsdpMesh mesh_;
};

}  // namespace tutti
