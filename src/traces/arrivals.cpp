#include "traces/arrivals.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

namespace tutti {
namespace {

struct MemberCalls {
  const RankTrace* part = nullptr;
  std::map<Count, const TraceEntry*> by_number;
};

struct GroupCalls {
  const TraceGroup* group = nullptr;
  std::map<Count, MemberCalls> members;  ///< By rank.
};

std::map<std::pair<std::string, RankList>, GroupCalls> collectives_by_group(const Trace& trace) {
  std::map<std::pair<std::string, RankList>, GroupCalls> groups;
  for (const RankTrace& part : trace.parts) {
    std::vector<std::map<Count, const TraceEntry*>> calls(part.groups.size());
    for (const TraceEntry& entry : part.entries) {
      if (!entry.is_call() || is_point_to_point(entry.op)) continue;
      auto& numbered = calls[entry.group];
      numbered.emplace(entry.sequence != unlisted ? entry.sequence : std::ssize(numbered) + 1, &entry);
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const TraceGroup& group = part.groups[i];
      if (calls[i].empty() || group.members.size() < 2) continue;
      GroupCalls& joined = groups[{group.id, group.members}];
      joined.group = &group;
      joined.members[part.rank] = {&part, std::move(calls[i])};
    }
  }
  return groups;
}

/// What members must agree on. Shares may be uneven, so only calls on one whole buffer have a size.
std::string signature_of(const TraceEntry& call) {
  const bool whole =
      call.op == Collective::all_reduce || call.op == Collective::broadcast || call.op == Collective::reduce;
  if (!whole || call.in_elems == unlisted) return std::string(name_of(call.op));
  return fmt::format("{} of {} {}", name_of(call.op), call.in_elems, name_of(call.dtype));
}

class ArrivalDiagnoser {
 public:
  explicit ArrivalDiagnoser(const Trace& trace) {
    for (const RankTrace& part : trace.parts) hosts_[part.rank] = part.host;
    for (Count rank = 0; rank < trace.ranks; ++rank) {
      if (!hosts_.contains(rank)) result_.without_file.push_back(rank);
    }
  }

  void diagnose(const GroupCalls& group) {
    // A recorder keeps only the latest calls, so the comparison starts where every member's record has begun.
    Count first = 0;
    std::set<Count> numbers;
    for (const auto& [rank, member] : group.members) {
      first = std::max(first, member.by_number.begin()->first);
      for (const auto& [number, call] : member.by_number) numbers.insert(number);
    }
    for (auto number = numbers.lower_bound(first); number != numbers.end(); ++number) {
      std::map<Count, const TraceEntry*> calls;
      for (const auto& [rank, member] : group.members) {
        if (const auto call = member.by_number.find(*number); call != member.by_number.end())
          calls[rank] = call->second;
      }
      if (stands_still(*group.group, *number, calls)) return;
      time(calls);
    }
  }

  Arrivals finish() {
    for (const auto& [rank, late] : lateness_) result_.lateness.push_back(late);
    std::ranges::stable_sort(result_.lateness, std::greater<>(), &Lateness::delay_s);
    name_late_rank();
    std::set<Count> awaited;
    for (const Standstill& standstill : result_.standstills)
      awaited.insert(standstill.missing.begin(), standstill.missing.end());
    std::ranges::set_difference(awaited, waiting_, std::back_inserter(result_.never_arrived));
    if (result_.never_arrived.empty()) result_.never_arrived.assign(awaited.begin(), awaited.end());
    return std::move(result_);
  }

 private:
  using Calls = std::map<Count, const TraceEntry*>;

  bool stands_still(const TraceGroup& group, Count number, const Calls& calls) {
    using Progress = TraceEntry::Progress;
    std::map<std::string, Count> votes;
    Progress furthest = Progress::queued;
    for (const auto& [rank, call] : calls) {
      ++votes[signature_of(*call)];
      furthest = std::max(furthest, call->progress);
    }
    const auto commonest = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
    const bool tied =
        std::ranges::count_if(votes, [&](const auto& vote) { return vote.second == commonest->second; }) > 1;
    Standstill found{group.description.empty() ? group.id : group.description, number, commonest->first};
    for (const Count member : group.members) {
      const auto call = calls.find(member);
      // A rank without a file is to blame only if the others are still waiting.
      const bool absent = call == calls.end()
                              ? hosts_.contains(member) || furthest != Progress::finished
                              : call->second->progress == Progress::queued && furthest == Progress::started;
      if (absent) found.missing.push_back(member);
      if (call != calls.end() && (tied || signature_of(*call->second) != found.what)) found.differing.push_back(member);
    }
    if (found.missing.empty() && found.differing.empty()) return false;
    for (const auto& [rank, call] : calls) {
      if (std::ranges::count(found.missing, rank) == 0) waiting_.insert(rank);
    }
    result_.standstills.push_back(std::move(found));
    return true;
  }

  void time(const Calls& calls) {
    // A root need not wait for the others.
    if (calls.size() < 2 || has_root(calls.begin()->second->op)) return;
    const bool timed = std::ranges::all_of(calls, [](const auto& call) { return call.second->seconds >= 0; });
    const bool stamped = std::ranges::all_of(calls, [](const auto& call) { return call.second->start_s >= 0; });
    if (!timed && !stamped) return;
    std::vector<std::pair<double, Count>> arrivals;
    for (const auto& [rank, call] : calls) arrivals.emplace_back(timed ? -call->seconds : call->start_s, rank);
    std::ranges::sort(arrivals, std::greater<>());
    const Count last = arrivals[0].second;
    Lateness& late = lateness_.try_emplace(last, Lateness{last, hosts_.at(last)}).first->second;
    ++late.times_last;
    late.delay_s += arrivals[0].first - arrivals[1].first;
    unavoidable_s_ += timed ? -arrivals[0].first : 0;
    ++result_.compared_calls;
    result_.by_clock = result_.by_clock || !timed;
  }

  /// Some rank is always last. One is named if it causes most of the delay, and that delay matters.
  void name_late_rank() {
    constexpr double least_share = 0.75;
    constexpr double least_delay_s = 1e-3;
    constexpr double least_share_of_calls = 0.25;
    if (result_.lateness.empty()) return;
    const Lateness& worst = result_.lateness.front();
    double all_s = 0;
    for (const Lateness& late : result_.lateness) all_s += late.delay_s;
    const double floor_s = result_.by_clock ? least_delay_s * static_cast<double>(worst.times_last)
                                            : std::max(least_delay_s, least_share_of_calls * unavoidable_s_);
    if (worst.delay_s >= least_share * all_s && worst.delay_s >= floor_s) result_.late_rank = worst.rank;
  }

  Arrivals result_;
  std::map<Count, std::string> hosts_;  ///< Of the ranks that have a file.
  std::map<Count, Lateness> lateness_;
  std::set<Count> waiting_;
  double unavoidable_s_ = 0;  ///< What the calls took once all had arrived.
};

}  // namespace

Arrivals compare_arrivals(const Trace& trace) {
  ArrivalDiagnoser diagnoser(trace);
  for (const auto& [identity, group] : collectives_by_group(trace)) diagnoser.diagnose(group);
  return diagnoser.finish();
}

}  // namespace tutti
