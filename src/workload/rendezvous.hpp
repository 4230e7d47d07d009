#pragma once

#include <compare>

#include "workload/workload.hpp"

// Which programs meet in a call. Each program is represented by its first rank.

namespace tutti {

inline Count first_rank_of(const Workload& workload, Count program) { return program * workload.program_stride; }

/// How many programs each instance of the group has members of. 1: the call needs no other program.
Count programs_in(const Workload& workload, const Group& group);

/// Names the queue in which calls are matched in order: an instance of a group, or one direction between two members.
struct RendezvousKey {
  GroupId group = 0;
  Count program = 0;  ///< Of the group's first member, or of the sender.
  Count offset = 0;   ///< From the sender to the receiver; 0 for a collective.

  auto operator<=>(const RendezvousKey&) const = default;
};

RendezvousKey rendezvous_of(const Workload& workload, const Comm& comm, Count program);

}  // namespace tutti
