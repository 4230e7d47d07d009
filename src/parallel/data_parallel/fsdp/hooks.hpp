#pragma once

#include "parallel/data_parallel/fsdp/unit.hpp"
#include "workload/builder.hpp"

namespace tutti {

/// What one micro-batch does with its gradients.
struct FsdpSync {
  bool reduce_scatter = true;
  bool all_reduce = true;
};

/// What FSDP does around a unit's forward and backward. One unit's reduction is in flight at most.
class FsdpHooks {
 public:
  FsdpHooks(const Job& job, const FsdpOptions& options, const FsdpMesh& mesh)
      : job_(&job), options_(&options), mesh_(mesh) {}

  /// Gathers that are waited for apart need different lanes.
  void start_gather(BlockBuilder& block, const FsdpUnit& unit, bool backward, std::size_t lane = 0) const;
  void finish_gather(BlockBuilder& block, const FsdpUnit& unit, std::size_t lane = 0) const;
  /// For a unit that nothing has prefetched. Unlike a prefetch, it takes the groups from the first to the last.
  void gather_for_backward(BlockBuilder& block, const FsdpUnit& unit) const;
  void reshard(BlockBuilder& block, const FsdpUnit& unit) const;

  /// Waits for the unit, and starts to gather `next` if there is one.
  void before_forward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const;
  void after_forward(BlockBuilder& block, const FsdpUnit& unit) const;
  void before_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* next) const;
  /// `previous` is the unit whose reduce-scatter is in flight, if there is one.
  void after_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous, FsdpSync sync) const;
  /// For a unit whose output needs no gradient. `previous` has gathered it all the same, unless it is such a unit too.
  void skip_backward(BlockBuilder& block, const FsdpUnit& unit, const FsdpUnit* previous) const;
  void end_backward(BlockBuilder& block, const FsdpUnit& last, FsdpSync sync) const;

  /// Adds the unit's new gradients to those of the micro-batches before.
  void accumulate(BlockBuilder& block, const FsdpUnit& unit) const;
  /// `dtype` is that of the gradients as they are. `previous` is as above.
  void reduce(BlockBuilder& block, const FsdpUnit& unit, DType dtype, const FsdpUnit* previous, FsdpSync sync,
              bool backward = true) const;
  /// The chunked loss, with the head's unit resharded before and after. It reduces the gradients of `reduced`.
  void run_chunked_loss(BlockBuilder& block, const FsdpUnits::Head& head, const FsdpUnit& reduced) const;

 private:
  Count gathered_bytes(const FsdpGroup& group) const;
  Count gathered_bytes(const FsdpUnit& unit) const;
  /// What a unit keeps between forward and backward when it is resharded to fewer ranks.
  Count kept_bytes(const FsdpUnit& unit) const;
  Count reduced_bytes(const FsdpUnit& unit) const { return unit.whole_elems() * bytes_of(options_->reduce_dtype); }
  void copy_out(BlockBuilder& block, const FsdpUnit& unit) const;
  void post_gather(BlockBuilder& block, const FsdpGroup& group, bool backward, Slot slot,
                   bool issued_late = false) const;
  void reduce_group(BlockBuilder& block, const FsdpGroup& group, DType from, FsdpSync sync) const;
  Slot posted(Slot slot) const { return job_->overlap ? slot : no_slot; }

  const Job* job_;
  const FsdpOptions* options_;
  FsdpMesh mesh_;
};

}  // namespace tutti
