#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "api/inspect/findings.hpp"
#include "base/interrupt.hpp"
#include "base/units.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"
#include "workload/totals.hpp"

namespace tutti::api {
namespace {

class CallTotals {
 public:
  CallTotal& add(Collective op, const std::string& group, Count group_size, Count runs, Count bytes_each) {
    CallTotal& total = totals_.try_emplace({op, group, group_size}, CallTotal{op, group, group_size}).first->second;
    total.calls += runs;
    total.bytes += static_cast<double>(runs) * static_cast<double>(bytes_each);
    total.largest_bytes = std::max(total.largest_bytes, bytes_each);
    return total;
  }

  std::vector<CallTotal> listed() const {
    std::vector<CallTotal> all;
    all.reserve(totals_.size());
    for (const auto& [key, total] : totals_) all.push_back(total);
    return all;
  }

 private:
  std::map<std::tuple<Collective, std::string, Count>, CallTotal> totals_;
};

/// The calls of one rank's step, as text that is equal where they are the same. Types are left out, since several
/// formats have only bytes.
class CallWalk {
 public:
  CallWalk(const Workload& workload, Count rank)
      : workload_(workload), rank_(rank), cursor_(workload, rank, Phase::step) {}

  std::string next() {
    while ((op_ = cursor_.next()) != nullptr) {
      const auto* comm = std::get_if<Comm>(&op_->action);
      if (comm == nullptr) continue;
      const RankCall call = call_of_rank(workload_, *comm, rank_);
      const Group& group = workload_.groups[comm->group];
      const Count bytes = call.bytes(comm->dtype);
      const std::string what = fmt::format("{} of {} bytes", name_of(comm->op), with_commas(bytes));
      if (is_point_to_point(comm->op)) return fmt::format("{} with rank {}", what, call.peer_rank);
      return fmt::format("{} among {} ranks from {} to {}{}", what, group.size, member_at(group, rank_, 0),
                         member_at(group, rank_, group.size - 1),
                         has_root(comm->op) ? fmt::format(", root {}", call.peer_rank) : "");
    }
    return "no further call";
  }

  bool ended() const { return op_ == nullptr; }
  std::string label() const { return ended() || op_->label.empty() ? "" : fmt::format(" ({})", op_->label); }

 private:
  const Workload& workload_;
  Count rank_;
  OpCursor cursor_;
  const Op* op_ = nullptr;
};

std::optional<WorkloadComparison::Difference> first_difference(const Workload& now, const Workload& before) {
  std::set<Count> ranks;
  for (const Workload* workload : {&now, &before}) {
    for (Count program = 0; program < std::ssize(workload->programs); ++program)
      ranks.insert(first_rank_of(*workload, program));
  }
  for (const Count rank : ranks) {
    if (rank >= std::min(now.ranks, before.ranks)) break;
    CallWalk ours(now, rank);
    CallWalk theirs(before, rank);
    for (Count call = 1; call == 1 || !ours.ended(); ++call) {
      check_interrupt();
      const std::string here = ours.next();
      const std::string there = theirs.next();
      if (here == there) continue;
      return WorkloadComparison::Difference{rank, call, here + ours.label(), there + theirs.label()};
    }
  }
  return {};
}

}  // namespace

CallSummary summarise_calls(const Trace& trace) {
  const RankTrace& part = trace.parts.front();
  CallTotals totals;
  for (const TraceEntry& call : part.entries) {
    if (!call.is_call()) continue;
    const TraceGroup& group = part.groups[call.group];
    CallTotal& total = totals.add(call.op, group.name(), group.size, 1, part.bytes_of_call(call));
    if (call.seconds <= 0) continue;
    total.seconds += call.seconds;
    if (group.size > 0)
      total.timed_bus_bytes += static_cast<double>(part.bytes_of_call(call)) * bus_factor(call.op, group.size);
  }
  CallSummary summary{.ranks = trace.ranks,
                      .has_setup = !part.step_starts.empty() && part.step_starts[0] > 0,
                      .steps = std::max<Count>(std::ssize(part.step_starts), 1),
                      .totals = totals.listed()};
  if (part.rank != unlisted) summary.rank = part.rank;
  if (trace.parts.size() > 1 && trace.kind != FileKind::aicb) summary.arrivals = compare_arrivals(trace);
  return summary;
}

CallSummary summarise_calls(const Workload& workload) {
  CallTotals totals;
  for (const Phase phase : {Phase::init, Phase::step}) {
    for (const CountedCall& call : counted_calls(workload, 0, phase)) {
      const Group& group = workload.groups[call.comm->group];
      totals.add(call.comm->op, std::string(group.name), group.size, call.runs, call.bytes);
    }
  }
  return {.rank = 0, .ranks = workload.ranks, .has_setup = true, .totals = totals.listed()};
}

WorkloadComparison compare_workloads(const Workload& now, const Workload& before, std::optional<double> threshold) {
  using Operation = WorkloadComparison::Operation;
  std::map<Collective, Operation> operations;
  const auto add = [&](const Workload& workload, Count Operation::* calls, double Operation::* bytes) {
    for (const CountedCall& call : counted_calls(workload, 0, Phase::step)) {
      operations[call.comm->op].*calls += call.runs;
      operations[call.comm->op].*bytes += static_cast<double>(call.runs) * static_cast<double>(call.bytes);
    }
  };
  add(now, &Operation::calls, &Operation::bytes);
  add(before, &Operation::calls_before, &Operation::bytes_before);
  WorkloadComparison comparison{.ranks = now.ranks,
                                .ranks_before = before.ranks,
                                .threshold = threshold,
                                .first_difference = first_difference(now, before)};
  for (auto& [op, operation] : operations) {
    operation.op = op;
    operation.regressed = threshold && operation.bytes > operation.bytes_before * (1 + *threshold);
    comparison.failed = comparison.failed || operation.regressed;
    comparison.operations.push_back(operation);
  }
  return comparison;
}

}  // namespace tutti::api
