#include "transport/watchdog/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/units.hpp"

namespace tutti {
namespace {

using Ranks = std::span<const RankStatus>;
using GroupRecords = std::map<int, const GroupRecord*>;  // One group as each member has it, by rank.

std::map<std::string_view, GroupRecords> records_by_group(Ranks ranks) {
  std::map<std::string_view, GroupRecords> groups;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (!ranks[rank].record) continue;
    for (const GroupRecord& group : ranks[rank].record->groups) groups[group.key][rank] = &group;
  }
  return groups;
}

std::vector<int> ranks_where(Ranks ranks, const std::function<bool(const RankStatus&)>& holds) {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (holds(ranks[rank])) found.push_back(rank);
  }
  return found;
}

std::string with_hosts(Ranks ranks, std::span<const int> named) {
  const std::string& host = ranks[named.front()].host;
  const bool one_host = std::ranges::all_of(named, [&](int rank) { return ranks[rank].host == host; });
  return fmt::format("{} (on {}{})", name_ranks(named), host, one_host ? "" : " and other hosts");
}

std::string with_host(Ranks ranks, int rank) { return with_hosts(ranks, {&rank, 1}); }

const Signature* signature_at(const GroupRecord& group, Count call) {
  const Signature* found = nullptr;
  for (const Streak& streak : group.streaks) {
    if (streak.first <= call && call < group.collectives) found = &streak.signature;
  }
  return found;
}

// The earliest call that members remember differently. The smallest party is named first.
std::string differing_call(Ranks ranks, const GroupRecords& members) {
  std::set<Count> changes;
  for (const auto& [rank, group] : members) {
    for (const Streak& streak : group->streaks) changes.insert(streak.first);
  }
  using Party = std::pair<Signature, std::vector<int>>;
  for (const Count call : changes) {
    std::vector<Party> parties;
    for (const auto& [rank, group] : members) {
      const Signature* signature = signature_at(*group, call);
      if (signature == nullptr) continue;
      const auto party = std::ranges::find(parties, *signature, &Party::first);
      (party != parties.end() ? *party : parties.emplace_back(*signature, std::vector<int>())).second.push_back(rank);
    }
    if (parties.size() < 2) continue;
    const auto [few, most] = std::ranges::minmax_element(parties.rbegin(), parties.rend(), {},
                                                         [](const Party& party) { return party.second.size(); });
    const std::string odd = few->first.describe();
    const std::string usual = most->first.describe();
    return fmt::format("the ranks disagree on call {} of group {}: {} made {}, but {} made {}", call + 1,
                       members.begin()->second->name, with_hosts(ranks, few->second), odd, name_ranks(most->second),
                       usual == odd ? "it with other shares" : usual);
  }
  return {};
}

PeerRecord traffic_with(const GroupRecord& group, int peer) {
  const auto found = std::ranges::lower_bound(group.peers, peer, {}, &PeerRecord::rank);
  return found != group.peers.end() && found->rank == peer ? *found : PeerRecord{};
}

std::string differing_messages(Ranks ranks, const GroupRecords& members, bool finished) {
  for (const auto& [rank, group] : members) {
    for (const PeerRecord& peer : group->peers) {
      if (!members.contains(peer.rank)) continue;
      const Messages received = traffic_with(*members.at(peer.rank), rank).received;
      if (received.count == peer.sent.count ? received.digest == peer.sent.digest : !finished) continue;
      return fmt::format(
          "the ranks disagree on their messages in group {}: {} made {} send(s) of {} bytes in all, and {} "
          "made {} recv(s) of {} bytes",
          group->name, with_host(ranks, rank), peer.sent.count, with_commas(peer.sent.bytes),
          with_host(ranks, peer.rank), received.count, with_commas(received.bytes));
    }
  }
  return {};
}

// For differences that are too old to be among the streaks, and calls that some never made.
std::string differing_history(Ranks ranks, const GroupRecords& members) {
  const auto& [first_rank, first] = *members.begin();
  for (const auto& [rank, group] : members) {
    if (group->collectives == first->collectives && group->digest == first->digest) continue;
    return fmt::format("the ranks disagree in group {}: the {} collectives of {} are not the {} of {}", group->name,
                       group->collectives, with_host(ranks, rank), first->collectives, with_host(ranks, first_rank));
  }
  return {};
}

// Who waits for whom: a rank waits for the members that have not yet issued what it has.
class WaitGraph {
 public:
  explicit WaitGraph(Ranks ranks) : ranks_(ranks), groups_(records_by_group(ranks)) {}

  std::vector<int> awaited_by(int rank) const {
    const RankRecord& record = *ranks_[rank].record;
    std::set<int> late;
    if (!record.waiting) return {};
    for (const GroupRecord& group : record.groups) {
      if (group.key == record.group_key) add_late_members(rank, group, late);
    }
    // Its call may be queued behind one of another group.
    if (late.empty()) {
      for (const GroupRecord& group : record.groups) add_late_members(rank, group, late);
    }
    return {late.begin(), late.end()};
  }

 private:
  void add_late_members(int rank, const GroupRecord& mine, std::set<int>& late) const {
    const GroupRecords& records = groups_.at(mine.key);
    std::vector<int> members = mine.members;
    if (members.empty()) {
      members.resize(ranks_.size());
      std::iota(members.begin(), members.end(), 0);
    }
    for (const int member : members) {
      const auto theirs = records.find(member);
      if (theirs == records.end() || is_behind(*theirs->second, member, mine, rank)) late.insert(member);
    }
  }

  static bool is_behind(const GroupRecord& theirs, int member, const GroupRecord& mine, int rank) {
    const PeerRecord here = traffic_with(mine, member);
    const PeerRecord there = traffic_with(theirs, rank);
    return theirs.collectives < mine.collectives || there.sent.count < here.received.count ||
           there.received.count < here.sent.count;
  }

  Ranks ranks_;
  std::map<std::string_view, GroupRecords> groups_;
};

// Follows the waits from a stalled rank to one that waits for nobody, or round a circle.
std::string explain_stall(Ranks ranks, int stalled, double timeout_seconds) {
  const WaitGraph graph(ranks);
  const auto place = [&](int rank) -> const std::string& { return ranks[rank].record->place; };
  const auto is_absent = [&](int rank) { return !ranks[rank].record->waiting; };
  const std::string timeout = fmt::format("the timeout of {:g} s", timeout_seconds);
  std::vector<int> path{stalled};
  while (true) {
    const int waiter = path.back();
    std::vector<int> late = graph.awaited_by(waiter);
    const bool waits_for_nobody = late.empty();
    if (waits_for_nobody && path.size() > 1) {
      const int before = path[path.size() - 2];
      return fmt::format("{} waits in {}, and never made the call that rank {} waited for in {} until {}",
                         with_host(ranks, waiter), place(waiter), before, place(before), timeout);
    }
    if (waits_for_nobody) late = ranks_where(ranks, [](const RankStatus& rank) { return !rank.record->waiting; });
    if (late.empty()) {
      return fmt::format(
          "{} did not end on {} within {}, though no rank is missing from it: the fabric has stalled, or "
          "--timeout is too short",
          place(waiter), with_host(ranks, waiter), timeout);
    }
    if (std::ranges::any_of(late, is_absent)) {
      std::erase_if(late, std::not_fn(is_absent));
      return fmt::format("{} hung, or worked for longer than {}: rank {} waited in {}", with_hosts(ranks, late),
                         timeout, waiter, place(waiter));
    }
    if (const auto seen = std::ranges::find(path, late.front()); seen != path.end()) {
      std::string circle;
      for (auto rank = seen; rank != path.end() && rank - seen < 6; ++rank) {
        circle += fmt::format("{}rank {} waits in {}", rank == seen ? "" : "; ", *rank, place(*rank));
      }
      return fmt::format("the ranks waited for each other until {}: {}", timeout, circle);
    }
    path.push_back(late.front());
  }
}

// "; rank 0 was in all_reduce ...", for a fault whose culprit cannot say.
std::string witness(Ranks ranks) {
  std::vector<int> found =
      ranks_where(ranks, [](const RankStatus& rank) { return rank.record && rank.record->waiting; });
  if (found.empty()) found = ranks_where(ranks, [](const RankStatus& rank) { return rank.record.has_value(); });
  if (found.empty()) return {};
  const RankRecord& record = *ranks[found.front()].record;
  return fmt::format("; rank {} {} {}", found.front(), record.waiting ? "was in" : "had got past", record.place);
}

std::string quote_error(Ranks ranks, int rank) {
  const std::string& text = ranks[rank].error.text;
  const bool shared = std::ranges::all_of(ranks, [&](const RankStatus& each) { return each.error.text == text; });
  return shared ? text : fmt::format("{}: {}", with_host(ranks, rank), text);
}

}  // namespace

std::string find_disagreement(Ranks ranks, bool finished) {
  for (const auto& [key, members] : records_by_group(ranks)) {
    std::string found = differing_call(ranks, members);
    if (found.empty()) found = differing_messages(ranks, members, finished);
    if (found.empty() && finished) found = differing_history(ranks, members);
    if (!found.empty()) return found;
  }
  return {};
}

Diagnosis diagnose_fault(Ranks ranks, double timeout_seconds) {
  using Kind = RankError::Kind;
  const auto with_error = [&](Kind kind) {
    return ranks_where(ranks, [kind](const RankStatus& rank) { return rank.error.kind == kind; });
  };
  if (const auto found = with_error(Kind::bad_input); !found.empty()) return {2, quote_error(ranks, found.front())};
  if (const auto found = with_error(Kind::failed); !found.empty()) return {1, quote_error(ranks, found.front())};
  if (const auto lost = ranks_where(ranks, &RankStatus::lost); !lost.empty()) {
    return {1, fmt::format("{} died{}", with_hosts(ranks, lost), witness(ranks))};
  }
  if (const auto found = with_error(Kind::interrupted); !found.empty()) {
    const std::string who =
        found.size() == ranks.size() ? "the run was" : "a signal to " + with_hosts(ranks, found) + " has";
    return {1, fmt::format("{} interrupted{}{}", who, found.size() == ranks.size() ? "" : " the run", witness(ranks))};
  }
  if (std::string found = find_disagreement(ranks, false); !found.empty()) return {1, std::move(found)};
  if (const auto silent = ranks_where(ranks, [](const RankStatus& rank) { return !rank.record; }); !silent.empty()) {
    return {1, fmt::format("{} stopped answering{}", with_hosts(ranks, silent), witness(ranks))};
  }
  if (const auto found = with_error(Kind::failed_call); !found.empty()) {
    return {1, fmt::format("{}: {}", with_host(ranks, found.front()), ranks[found.front()].error.text)};
  }
  const auto stalled = with_error(Kind::stalled);
  return {1, explain_stall(ranks, stalled.empty() ? 0 : stalled.front(), timeout_seconds)};
}

}  // namespace tutti
