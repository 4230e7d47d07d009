#include "workload/rendezvous.hpp"

#include <algorithm>

#include "workload/flat.hpp"

namespace tutti {

Count programs_in(const Workload& workload, const Group& group) {
  const Axis programs = workload.program_axis();
  if (!group.members.empty()) {
    std::vector<Count> seen;
    seen.reserve(group.members.size());
    for (const Count member : group.members) seen.push_back(programs.position(member));
    std::sort(seen.begin(), seen.end());
    return std::unique(seen.begin(), seen.end()) - seen.begin();
  }
  // An axis covers the strides from its own up to stride * size, and meets the programs where the two ranges overlap.
  Count count = 1;
  for (const Axis& axis : group.axes) {
    const Count low = std::max(axis.stride, programs.stride);
    const Count high = std::min(axis.stride * axis.size, programs.stride * programs.size);
    if (high > low) count *= axis.ends_only ? 2 : high / low;
  }
  return count;
}

RendezvousKey rendezvous_of(const Workload& workload, const Comm& comm, Count program) {
  const Group& group = workload.groups[comm.group];
  const Count rank = first_rank_of(workload, program);
  const auto program_of = [&](Count member) { return workload.program_axis().position(member); };
  if (!is_point_to_point(comm.op)) return {comm.group, program_of(member_at(group, rank, 0))};
  const Count offset = (comm.peer % group.size + group.size) % group.size;
  if (comm.op == Collective::send) return {comm.group, program, offset};
  return {comm.group, program_of(call_of_rank(workload, comm, rank).peer_rank), group.size - offset};
}

}  // namespace tutti
