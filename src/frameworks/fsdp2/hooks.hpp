#pragma once

#include "frameworks/fsdp2/unit.hpp"
#include "workload/builder.hpp"

namespace tutti::fsdp2 {

struct Mesh {
  GroupId shard = 0;
  GroupId backward_shard = 0;
  GroupId replica = 0;
  GroupId tp = 0;
};

/// What one micro-batch does with its gradients.
struct Sync {
  bool reduce_scatter = true;
  bool all_reduce = true;
};

/// What FSDP does around a unit's forward and backward. One gather and one reduce-scatter are in flight at most.
class Hooks {
 public:
  Hooks(const Job& job, const Settings& settings, const Mesh& mesh) : job_(&job), settings_(&settings), mesh_(mesh) {}

  void start_gather(BlockBuilder& block, const Unit& unit, bool backward) const;
  /// Waits for the unit, and starts to gather `next` if there is one.
  void before_forward(BlockBuilder& block, const Unit& unit, const Unit* next) const;
  void after_forward(BlockBuilder& block, const Unit& unit) const;
  void before_backward(BlockBuilder& block, const Unit& unit, const Unit* next) const;
  /// `previous` is the unit whose reduce-scatter is in flight, if there is one.
  void after_backward(BlockBuilder& block, const Unit& unit, const Unit* previous, Sync sync) const;
  void end_backward(BlockBuilder& block, const Unit& last, Sync sync) const;

 private:
  Count gathered_bytes(const Unit& unit) const;
  /// What a unit keeps between forward and backward when it is resharded to fewer ranks.
  Count kept_bytes(const Unit& unit) const;
  Count whole_bytes(const Unit& unit, DType dtype) const;
  void copy_out(BlockBuilder& block, const Unit& unit) const;
  void post_gather(BlockBuilder& block, const Unit& unit, bool backward) const;
  void reduce(BlockBuilder& block, const Unit& unit, Sync sync) const;
  Slot posted(Slot slot) const { return job_->overlap ? slot : no_slot; }

  const Job* job_;
  const Settings* settings_;
  Mesh mesh_;
};

}  // namespace tutti::fsdp2
