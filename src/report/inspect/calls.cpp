#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "report/inspect/inspection.hpp"
#include "report/workload_report.hpp"
#include "traces/arrivals.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

struct CallTotal {
  Count calls = 0;
  double bytes = 0;
  Count largest = 0;
  double seconds = 0;
  double timed_bus_bytes = 0;  ///< Of the calls that have a time.

  void add(Count runs, Count bytes_each) {
    calls += runs;
    bytes += static_cast<double>(runs) * static_cast<double>(bytes_each);
    largest = std::max(largest, bytes_each);
  }
};

/// By operation, and the group's name and size.
using CallTotals = std::map<std::tuple<Collective, std::string, Count>, CallTotal>;

std::map<Collective, CallTotal> by_operation(const CallTotals& totals) {
  std::map<Collective, CallTotal> sums;
  for (const auto& [key, total] : totals) {
    sums[std::get<Collective>(key)].calls += total.calls;
    sums[std::get<Collective>(key)].bytes += total.bytes;
  }
  return sums;
}

Inspection inspection_of(const CallTotals& totals) {
  constexpr std::size_t widest_name = 20;
  Inspection result{.rows = Table({"op", "group", "group_size", "calls", "bytes", "time_s"})};
  const bool timed = std::ranges::any_of(totals, [](const auto& row) { return row.second.seconds > 0; });
  std::vector<std::string> header{"operation", "group", "ranks", "calls", "largest", "total", "time", "busbw"};
  header.resize(header.size() - (timed ? 0 : 2));
  Table table(header);
  Value::Array groups;
  for (const auto& [key, total] : totals) {
    const auto& [op, group, size] = key;
    std::vector<std::string> cells{
        std::string(name_of(op)),
        group.substr(0, widest_name),
        size > 0 ? with_commas(size) : "?",
        with_commas(total.calls),
        human_bytes(static_cast<double>(total.largest)),
        human_bytes(total.bytes),
        total.seconds > 0 ? human_seconds(total.seconds) : "",
        total.timed_bus_bytes > 0 ? human_bandwidth(total.timed_bus_bytes / total.seconds) : ""};
    cells.resize(header.size());
    table.add_row(std::move(cells));
    const Value seconds = total.seconds > 0 ? total.seconds : Value();
    groups.push_back(Value::object({{"op", name_of(op)},
                                    {"group", group},
                                    {"group_size", size > 0 ? size : Value()},
                                    {"calls", total.calls},
                                    {"bytes", exact_bytes(total.bytes)},
                                    {"time_s", seconds}}));
    result.rows.add_row({std::string(name_of(op)), group, size > 0 ? std::to_string(size) : "",
                         std::to_string(total.calls), exact_bytes(total.bytes).to_text(), csv_cell(seconds)});
  }
  Value calls = Value::object();
  Value bytes = Value::object();
  for (const auto& [op, total] : by_operation(totals)) {
    calls.set(name_of(op), total.calls);
    bytes.set(name_of(op), exact_bytes(total.bytes));
  }
  result.data = Value::object({{"calls", calls}, {"bytes", bytes}, {"by_group", std::move(groups)}});
  result.add_table(table);
  return result;
}

void add_phase(const Workload& workload, Phase phase, CallTotals& totals) {
  for (const CountedCall& call : counted_calls(workload, 0, phase)) {
    const Group& group = workload.groups[call.comm->group];
    totals[{call.comm->op, std::string(group.name), group.size}].add(call.runs, call.bytes);
  }
}

void add_standstills(const Arrivals& arrivals, Inspection& result) {
  constexpr std::size_t most_shown = 10;
  Value::Array standstills;
  for (const Standstill& found : arrivals.standstills) {
    standstills.push_back(Value::object({{"group", found.group},
                                         {"call", found.call},
                                         {"what", found.what},
                                         {"missing", Value::array_of(found.missing)},
                                         {"differing", Value::array_of(found.differing)}}));
    if (standstills.size() > most_shown) continue;
    const std::string call = fmt::format("Call {} of the group {} ({})", found.call, found.group, found.what);
    if (!found.missing.empty()) result.add_line(fmt::format("{} lacks {}.", call, name_ranks(found.missing)));
    if (!found.differing.empty()) result.add_line(fmt::format("{} differs on {}.", call, name_ranks(found.differing)));
  }
  if (!arrivals.never_arrived.empty())
    result.add_line(fmt::format("Never arrived: {}.", name_ranks(arrivals.never_arrived)));
  if (!arrivals.without_file.empty())
    result.add_line(fmt::format("No file from {}.", name_ranks(arrivals.without_file)));
  result.data.set("standstills", std::move(standstills));
  result.data.set("never_arrived", Value::array_of(arrivals.never_arrived));
  result.data.set("ranks_without_file", Value::array_of(arrivals.without_file));
}

void add_lateness(const Arrivals& arrivals, Inspection& result) {
  Value::Array lateness;
  for (const Lateness& late : arrivals.lateness) {
    lateness.push_back(Value::object(
        {{"rank", late.rank}, {"host", late.host}, {"times_last", late.times_last}, {"delay_s", late.delay_s}}));
  }
  result.data.set("late_rank", arrivals.late_rank ? *arrivals.late_rank : Value());
  result.data.set("lateness", std::move(lateness));
  if (arrivals.lateness.empty()) return;
  const Lateness& worst = arrivals.lateness.front();
  result.add_line(fmt::format("{} {}{} is last in {} of {} collectives, and keeps the others waiting for {}.{}",
                              arrivals.late_rank ? "Late: rank" : "No rank stands out as late. At worst, rank",
                              worst.rank, worst.host.empty() ? "" : " on " + worst.host, worst.times_last,
                              arrivals.compared_calls, human_seconds(worst.delay_s),
                              arrivals.by_clock ? " This assumes that the hosts' clocks agree." : ""));
}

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

Value first_difference(const Workload& now, const Workload& before) {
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
      const std::string here = ours.next();
      const std::string there = theirs.next();
      if (here == there) continue;
      return Value::object(
          {{"rank", rank}, {"call", call}, {"file", here + ours.label()}, {"against", there + theirs.label()}});
    }
  }
  return {};
}

}  // namespace

Inspection inspect_trace(const Trace& trace) {
  const RankTrace& part = trace.parts.front();
  CallTotals totals;
  for (const TraceEntry& call : part.entries) {
    if (!call.is_call()) continue;
    const TraceGroup& group = part.groups[call.group];
    CallTotal& total = totals[{call.op, group.name(), group.size}];
    total.add(1, part.bytes_of_call(call));
    if (call.seconds <= 0) continue;
    total.seconds += call.seconds;
    if (group.size > 0)
      total.timed_bus_bytes += static_cast<double>(part.bytes_of_call(call)) * bus_factor(call.op, group.size);
  }
  Inspection result = inspection_of(totals);
  const Count steps = std::max<Count>(std::ssize(part.step_starts), 1);
  result.text.insert(0, fmt::format("The calls of {}{}, in {}{}:\n",
                                    part.rank == unlisted ? "one rank" : fmt::format("rank {}", part.rank),
                                    trace.ranks > 0 ? " of " + with_commas(trace.ranks) : "",
                                    !part.step_starts.empty() && part.step_starts[0] > 0 ? "set-up and " : "",
                                    counted(steps, "step")));
  result.data.set("ranks", trace.ranks > 0 ? trace.ranks : Value());
  result.data.set("steps", steps);
  if (trace.parts.size() > 1 && trace.kind != FileKind::aicb) {
    const Arrivals arrivals = compare_arrivals(trace);
    add_standstills(arrivals, result);
    add_lateness(arrivals, result);
  }
  return result;
}

Inspection inspect_workload(const Workload& workload) {
  CallTotals totals;
  for (const Phase phase : {Phase::init, Phase::step}) add_phase(workload, phase, totals);
  Inspection result = inspection_of(totals);
  result.text.insert(0, fmt::format("The calls of rank 0 of {}, in set-up and 1 step:\n", with_commas(workload.ranks)));
  result.data.set("ranks", workload.ranks);
  result.data.set("steps", 1);
  return result;
}

Inspection compare_workloads(const Workload& now, const Workload& before, std::optional<double> threshold) {
  CallTotals now_totals;
  CallTotals before_totals;
  add_phase(now, Phase::step, now_totals);
  add_phase(before, Phase::step, before_totals);
  std::map<Collective, std::pair<CallTotal, CallTotal>> pairs;
  for (const auto& [op, total] : by_operation(now_totals)) pairs[op].first = total;
  for (const auto& [op, total] : by_operation(before_totals)) pairs[op].second = total;

  Inspection result{.text = "One step of rank 0:\n",
                    .rows = Table({"op", "calls", "against_calls", "bytes", "against_bytes"})};
  Table table({"operation", "calls", "against", "bytes", "against", "change"});
  Value::Array totals;
  for (const auto& [op, pair] : pairs) {
    const auto& [ours, theirs] = pair;
    const bool too_much = threshold && ours.bytes > theirs.bytes * (1 + *threshold);
    result.failed = result.failed || too_much;
    table.add_row({std::string(name_of(op)), with_commas(ours.calls), with_commas(theirs.calls),
                   human_bytes(ours.bytes), human_bytes(theirs.bytes),
                   theirs.bytes > 0 ? fmt::format("{:+.1f}%", 100 * (ours.bytes / theirs.bytes - 1)) : ""});
    result.rows.add_row({std::string(name_of(op)), std::to_string(ours.calls), std::to_string(theirs.calls),
                         exact_bytes(ours.bytes).to_text(), exact_bytes(theirs.bytes).to_text()});
    totals.push_back(Value::object({{"op", name_of(op)},
                                    {"calls", ours.calls},
                                    {"against_calls", theirs.calls},
                                    {"bytes", exact_bytes(ours.bytes)},
                                    {"against_bytes", exact_bytes(theirs.bytes)},
                                    {"regressed", too_much}}));
  }
  result.add_table(table);
  const Value difference = first_difference(now, before);
  if (now.ranks != before.ranks) result.add_line(fmt::format("It has {} ranks, against {}.", now.ranks, before.ranks));
  if (difference.is_null()) {
    result.add_line("The calls are the same, in the same order.");
  } else {
    result.add_line(fmt::format("They first differ at call {} of rank {}:", difference.at("call").as_count(),
                                difference.at("rank").as_count()));
    result.add_line("file:    " + difference.at("file").as_string());
    result.add_line("against: " + difference.at("against").as_string());
  }
  if (result.failed)
    result.add_line(fmt::format("Failed: an operation's bytes grew by more than {}.", percent(threshold.value_or(0))));
  result.data = Value::object({{"same", difference.is_null() && now.ranks == before.ranks},
                               {"first_difference", difference},
                               {"totals", std::move(totals)}});
  return result;
}

}  // namespace tutti
