#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <ostream>
#include <utility>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/units.hpp"
#include "report/table.hpp"
#include "report/workload_report.hpp"
#include "workload/host_order.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

struct ListedCall {
  Count rank;
  Phase phase;
  const Comm& comm;
  RankCall sizes;
  std::string where;
};

/// `visit` returns false to stop.
template <typename Visit>
void for_each_listed_call(const Workload& workload, std::span<const RankRange> ranks, Visit visit) {
  const std::vector<Count> runs = runs_with_calls(workload);
  for (const RankRange& range : ranks) {
    for (Count rank = range.first; rank <= range.last; ++rank) {
      check_interrupt();
      for (const Phase phase : {Phase::init, Phase::step}) {
        CallCursor cursor(workload, workload.program_of(rank).block_of(phase), runs);
        while (const Op* op = cursor.next()) {
          const auto* comm = std::get_if<Comm>(&op->action);
          if (workload.groups[comm->group].size == 1) continue;
          std::string where(is_logging(op->label) ? "" : cursor.context());
          where.append(where.empty() ? "" : ": ").append(op->label);
          if (!visit(ListedCall{rank, phase, *comm, call_of_rank(workload, *comm, rank), std::move(where)})) return;
        }
      }
    }
  }
}

std::string peer_text(const ListedCall& call) {
  return call.sizes.peer_rank < 0 ? "" : std::to_string(call.sizes.peer_rank);
}

}  // namespace

void print_calls_csv(const Workload& workload, std::span<const RankRange> ranks, std::ostream& out,
                     const std::function<void(Count)>& on_rank) {
  out << "rank,phase,op,group,peer,dtype,in_elems,out_elems,where\n";
  std::vector<std::string> members(workload.groups.size());
  Count members_of_rank = -1;
  for_each_listed_call(workload, ranks, [&](const ListedCall& call) {
    if (std::exchange(members_of_rank, call.rank) != call.rank) {
      std::fill(members.begin(), members.end(), "");
      if (on_rank) on_rank(call.rank);
    }
    std::string& group = members[call.comm.group];
    if (group.empty()) group = join_counts(members_of(workload.groups[call.comm.group], call.rank), " ");
    out << fmt::format("{},{},{},{},{},{},{},{},", call.rank, name_of(call.phase), name_of(call.comm.op), group,
                       peer_text(call), name_of(call.comm.dtype), call.sizes.in_elems, call.sizes.out_elems);
    print_csv_row(out, std::span(&call.where, 1));
    return out.good();
  });
}

void print_calls(const Workload& workload, std::span<const RankRange> ranks, std::ostream& out) {
  const auto print_line = [&](const auto&... cells) {
    out << fmt::format("{:>5} {:<5} {:<14} {:<10} {:>5} {:<5} {:>10}  {}\n", cells...);
  };
  print_line("rank", "phase", "operation", "group", "peer", "type", "size", "purpose");
  for_each_listed_call(workload, ranks, [&](const ListedCall& call) {
    const Count bytes = call.sizes.bytes(call.comm.dtype);
    print_line(call.rank, name_of(call.phase), name_of(call.comm.op),
               printable(std::string(workload.groups[call.comm.group].name)), peer_text(call), name_of(call.comm.dtype),
               human_bytes(static_cast<double>(bytes)), printable(call.where));
    return out.good();
  });
}

Value calls_value(const Workload& workload, std::span<const RankRange> ranks) {
  if (const auto why = too_long_to("list in JSON", workload, runs_with_calls(workload))) fail("the workload: {}", *why);
  Value::Array calls;
  for_each_listed_call(workload, ranks, [&](const ListedCall& call) {
    calls.push_back(Value::object({{"rank", call.rank},
                                   {"phase", name_of(call.phase)},
                                   {"op", name_of(call.comm.op)},
                                   {"group", Value::array_of(members_of(workload.groups[call.comm.group], call.rank))},
                                   {"peer", call.sizes.peer_rank < 0 ? Value() : Value(call.sizes.peer_rank)},
                                   {"dtype", name_of(call.comm.dtype)},
                                   {"in_elems", call.sizes.in_elems},
                                   {"out_elems", call.sizes.out_elems},
                                   {"where", call.where}}));
    return true;
  });
  return calls;
}

}  // namespace tutti
