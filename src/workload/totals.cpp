#include "workload/totals.hpp"

#include <algorithm>

#include "workload/flat.hpp"

namespace tutti {

std::vector<CountedCall> counted_calls(const Workload& workload, Count rank, Phase phase) {
  const std::vector<Count> runs = run_counts(workload, workload.program_of(rank).block_of(phase));
  std::vector<CountedCall> calls;
  for (std::size_t id = 0; id < runs.size(); ++id) {
    if (runs[id] == 0) continue;
    for (const Op& op : workload.blocks[id].ops) {
      const auto* comm = std::get_if<Comm>(&op.action);
      if (comm == nullptr) continue;
      const RankCall call = call_of_rank(workload, *comm, rank);
      calls.push_back({comm, op.label, runs[id], call.bytes(comm->dtype)});
    }
  }
  return calls;
}

}  // namespace tutti
