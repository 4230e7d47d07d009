#include "workload/routed_tokens.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "workload/flat.hpp"

namespace tutti {
namespace {

using ElemsMatrix = std::vector<std::vector<Count>>;

/// The ranks of the group that each domain holds. Its size, unless it is one run of the grid that domains cut evenly.
Count members_per_domain(const Group& group, Count domain_gpus) {
  if (group.axes.empty()) return group.size;
  const Count stride = group.axes.front().stride;
  const Count span = group.axes.back().stride * group.axes.back().size;
  const bool is_cut = span == stride * group.size && domain_gpus % stride == 0 && span % domain_gpus == 0;
  return is_cut ? domain_gpus / stride : group.size;
}

/// What each member's tokens put on the ranks of their experts.
ElemsMatrix copies_for_ranks(const Workload& workload, const Comm& comm) {
  const Group& group = workload.groups[comm.group];
  ElemsMatrix copies(group.size, std::vector<Count>(group.size, comm.in_elems / group.size));
  for (Count from = 0; from < group.size && comm.splits != no_splits; ++from) {
    const RankCall call = call_of_rank(workload, comm, member_at(group, 0, from));
    std::ranges::copy(comm.routing.combine ? call.recv_elems : call.send_elems, copies[from].begin());
  }
  return copies;
}

Splits forwarded_splits(const Workload& workload, const Comm& comm, Count per_domain) {
  const Group& group = workload.groups[comm.group];
  const Count size = group.size;
  const ElemsMatrix copies = copies_for_ranks(workload, comm);
  const double crossing = comm.routing.places_reached(size / per_domain) / comm.routing.places_reached(size);
  Splits splits{{group.axes.front().stride, size}, ElemsMatrix(size, std::vector<Count>(size))};
  splits.recv = splits.send;
  const auto add = [&](Count from, Count to, Count elems) {
    splits.send[from][to] += elems;
    splits.recv[to][from] += elems;
  };
  for (Count from = 0; from < size; ++from) {
    for (Count first = 0; first < size; first += per_domain) {
      const Count counterpart = first + from % per_domain;
      Count for_domain = 0;
      for (Count to = first; to < first + per_domain; ++to) {
        add(counterpart, to, copies[from][to]);
        for_domain += copies[from][to];
      }
      if (counterpart != from) add(from, counterpart, std::llround(crossing * static_cast<double>(for_domain)));
    }
  }
  if (comm.routing.combine) std::swap(splits.send, splits.recv);
  return splits;
}

Count most_in_a_row(const ElemsMatrix& matrix) {
  Count most = 0;
  for (const std::vector<Count>& row : matrix) most = std::max(most, std::accumulate(row.begin(), row.end(), Count{0}));
  return most;
}

}  // namespace

bool routes_tokens(const Workload& workload) {
  return std::ranges::any_of(workload.blocks, [](const Block& block) {
    return std::ranges::any_of(block.ops, [](const Op& op) {
      const auto* comm = std::get_if<Comm>(&op.action);
      return comm != nullptr && comm->routing;
    });
  });
}

Workload with_forwarded_tokens(Workload workload, Count domain_gpus) {
  std::vector<std::pair<Comm, Comm>> known;  // Overlapped passes hold many copies of a few calls.
  for (Block& block : workload.blocks) {
    for (Op& op : block.ops) {
      auto* comm = std::get_if<Comm>(&op.action);
      if (comm == nullptr || !comm->routing) continue;
      const auto key = [](const Comm& call) { return std::tie(call.group, call.splits, call.in_elems, call.routing); };
      auto same = std::ranges::find_if(known, [&](const auto& each) { return key(each.first) == key(*comm); });
      if (same == known.end()) {
        same = known.emplace(same, *comm, *comm);
        const Group& group = workload.groups[comm->group];
        if (const Count per_domain = members_per_domain(group, domain_gpus); per_domain < group.size) {
          const Splits& splits = workload.splits.emplace_back(forwarded_splits(workload, *comm, per_domain));
          same->second = {.splits = static_cast<std::uint32_t>(workload.splits.size() - 1),
                          .in_elems = most_in_a_row(splits.send),
                          .out_elems = most_in_a_row(splits.recv)};
        }
      }
      comm->splits = same->second.splits;
      comm->in_elems = same->second.in_elems;
      comm->out_elems = same->second.out_elems;
      comm->routing = {};
    }
  }
  return workload;
}

}  // namespace tutti
