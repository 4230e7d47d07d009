#include "predict/node_traffic.hpp"

#include <map>
#include <tuple>

#include "base/numbers.hpp"
#include "predict/placement.hpp"
#include "predict/predict.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

// By group, pattern (send, all_to_all, or all_reduce for any ring) and a send's offset.
using Flows = std::map<std::tuple<GroupId, Collective, Count>, double>;

Flows network_flows(const Workload& workload, const CostModel& costs, Count rank) {
  Flows flows;
  for (const CountedCall& call : counted_calls(workload, rank, Phase::step)) {
    const Comm& comm = *call.comm;
    if (comm.op == Collective::recv) continue;
    const double bytes = static_cast<double>(call.runs) * cost_of_call(workload, costs, comm, rank).bytes[network];
    const bool sent = comm.op == Collective::send;
    if (bytes > 0)
      flows[{comm.group, sent || comm.op == Collective::all_to_all ? comm.op : Collective::all_reduce,
             sent ? comm.peer : 0}] += bytes;
  }
  return flows;
}

std::vector<Count> receivers_abroad(const Group& group, Collective pattern, Count offset, Count rank,
                                    Count domain_gpus) {
  const Count position = position_in(group, rank);
  std::vector<Count> receivers;
  for (Count step = 1; step < group.size; ++step) {
    const Count member =
        member_at(group, rank, (position + group.size + (pattern == Collective::send ? offset : step)) % group.size);
    if (member / domain_gpus != rank / domain_gpus) receivers.push_back(member);
    if (pattern == Collective::send || (pattern == Collective::all_reduce && !receivers.empty())) break;
  }
  return receivers;
}

}  // namespace

NodeTraffic node_traffic(const Workload& workload, const CostModel& costs, Count most_bins) {
  const Count nodes = ceil_div(workload.ranks, costs.cluster().gpus_per_node);
  NodeTraffic traffic{.nodes_per_bin = ceil_div(nodes, most_bins)};
  const Count bin_gpus = traffic.nodes_per_bin * costs.cluster().gpus_per_node;
  const Count bins = ceil_div(workload.ranks, bin_gpus);
  traffic.bytes.assign(bins, std::vector<double>(bins));

  const Count domain_gpus = Placer(workload, costs.cluster()).joined_ranks();
  std::vector<Flows> flows;
  flows.reserve(workload.programs.size());
  for (Count program = 0; program < std::ssize(workload.programs); ++program)
    flows.push_back(network_flows(workload, costs, first_rank_of(workload, program)));
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    for (const auto& [flow, bytes] : flows[workload.program_axis().position(rank)]) {
      const auto& [group, pattern, offset] = flow;
      const std::vector<Count> receivers = receivers_abroad(workload.groups[group], pattern, offset, rank, domain_gpus);
      for (const Count receiver : receivers)
        traffic.bytes[rank / bin_gpus][receiver / bin_gpus] += bytes / static_cast<double>(receivers.size());
    }
  }
  return traffic;
}

}  // namespace tutti
