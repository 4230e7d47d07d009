#include "workload/totals.hpp"

#include <algorithm>
#include <map>
#include <tuple>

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

std::vector<PurposeTotal> totals_by_purpose(const Workload& workload, Count rank, Phase phase) {
  std::map<std::tuple<Collective, GroupId, std::string_view>, PurposeTotal> totals;
  for (const CountedCall& call : counted_calls(workload, rank, phase)) {
    const PurposeTotal none{.op = call.comm->op,
                            .group = call.comm->group,
                            .purpose = is_logging(call.label) ? "timers and logging" : call.label,
                            .least_bytes = call.bytes};
    PurposeTotal& total = totals.try_emplace({none.op, none.group, none.purpose}, none).first->second;
    total.calls += call.runs;
    total.bytes += static_cast<double>(call.runs) * static_cast<double>(call.bytes);
    total.least_bytes = std::min(total.least_bytes, call.bytes);
    total.most_bytes = std::max(total.most_bytes, call.bytes);
  }
  std::vector<PurposeTotal> sorted;
  sorted.reserve(totals.size());
  for (const auto& [key, total] : totals) sorted.push_back(total);
  std::ranges::stable_sort(sorted, std::greater<>(), &PurposeTotal::bytes);
  return sorted;
}

}  // namespace tutti
