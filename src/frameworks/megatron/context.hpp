#pragma once

#include "frameworks/megatron/settings.hpp"
#include "workload/builder.hpp"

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

inline constexpr Slot gradient_slot = first_framework_slot;
inline constexpr Slot send_forward_slot = first_framework_slot + 1;
inline constexpr Slot recv_forward_slot = first_framework_slot + 2;
inline constexpr Slot send_backward_slot = first_framework_slot + 3;
inline constexpr Slot recv_backward_slot = first_framework_slot + 4;
inline constexpr Slot exchange_slot = first_framework_slot + 5;

/// Parameter gathers take slots in rotation, since only a few are in flight at once.
constexpr Slot gather_slot(Count index, bool expert) {
  constexpr Count rotation = 8;
  return static_cast<Slot>(first_framework_slot + 6 + (expert ? rotation : 0) + index % rotation);
}

/// What every part of the generator reads.
struct Context {
  Workload& workload;
  const Job& job;
  Settings settings;
  RankGrid grid;
  Groups groups;

  bool distributed_optimizer() const { return job.layout.zero_stage == 1; }
  bool sequence_parallel() const { return job.layout.sequence_parallel && job.layout.tp > 1; }
  GroupId replicas(bool expert) const { return expert ? groups.edp : groups.dp_cp; }
  Count replica_count(bool expert) const { return workload.groups[replicas(expert)].size; }
  Count embedding_elems() const { return settings.layers.vocab / job.layout.tp * job.model.hidden; }
};

}  // namespace tutti::megatron
