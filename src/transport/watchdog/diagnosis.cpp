#include "transport/watchdog/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.hpp"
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

std::set<std::string_view> hosts_of(Ranks ranks, std::span<const int> named) {
  std::set<std::string_view> hosts;
  for (const int rank : named) hosts.insert(ranks[rank].host);
  return hosts;
}

std::string with_hosts(Ranks ranks, std::span<const int> named) {
  constexpr std::size_t most = 8;
  const std::set<std::string_view> hosts = hosts_of(ranks, named);
  const std::vector<std::string_view> first(hosts.begin(), std::ranges::next(hosts.begin(), most, hosts.end()));
  return fmt::format("{} (on {}{})", name_ranks(named), join(first, ", "),
                     hosts.size() > most ? fmt::format(" and {} more", hosts.size() - most) : "");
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

// Those who cannot reach most hosts are taken to be the ones that are cut off.
Diagnosis explain_silence(Ranks ranks, std::span<const int> silent) {
  const std::vector<int> beyond = ranks_where(ranks, &RankStatus::unreachable);
  const std::vector<int> near = ranks_where(ranks, [](const RankStatus& rank) { return !rank.unreachable; });
  const std::size_t hosts_beyond = hosts_of(ranks, beyond).size();
  if (hosts_beyond <= hosts_of(ranks, near).size())
    return {1, fmt::format("{} stopped answering{}", with_hosts(ranks, silent), witness(ranks))};
  return {1,
          fmt::format("{} lost touch with the other {} hosts{}", with_hosts(ranks, near), hosts_beyond, witness(ranks)),
          true};
}

std::string explain_ports(Ranks ranks) {
  const std::vector<int> found =
      ranks_where(ranks, [](const RankStatus& rank) { return rank.fabric && !rank.fabric->ports_down.empty(); });
  if (found.empty()) return {};
  const RankStatus& first = ranks[found.front()];
  return fmt::format("{} lost the fabric: port {} of {} went down", with_hosts(ranks, found),
                     join(first.fabric->ports_down, ", "), first.host);
}

// Both ends of a broken connection see it. The host at fault has an address that reaches no other any more, and has
// lost more peers than any other such host.
std::string explain_connections(Ranks ranks) {
  struct Address {
    std::string_view host;
    bool reaches_some = false;
    std::set<std::string_view> unreachable;
  };
  std::map<std::string_view, Address> addresses;
  for (const RankStatus& rank : ranks) {
    if (!rank.fabric) continue;
    for (const AddressState& state : rank.fabric->addresses) {
      Address& address = addresses[state.address];
      address.host = rank.host;
      address.reaches_some |= state.reaches_some;
      address.unreachable.insert(state.unreachable.begin(), state.unreachable.end());
    }
  }
  std::size_t most = 1;
  std::set<std::string_view> affected;
  std::map<std::string_view, std::string_view> worst;  // An address of each host.
  for (const auto& [name, address] : addresses) {
    if (!address.unreachable.empty()) affected.insert(address.host);
    if (address.reaches_some || address.unreachable.size() < most) continue;
    if (address.unreachable.size() > most) worst.clear();
    most = address.unreachable.size();
    worst.emplace(address.host, name);
  }
  if (worst.empty()) return {};
  const std::string who =
      with_hosts(ranks, ranks_where(ranks, [&](const RankStatus& rank) { return worst.contains(rank.host); }));
  if (worst.size() > 1 && worst.size() == affected.size()) return "the fabric carries nothing between " + who;
  return fmt::format("{} lost the fabric: no other host answers {}", who, worst.begin()->second);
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

// Each member adds a group's history once, and the first takes it away for all. A receiver takes away what the sender
// adds.
std::uint64_t checksum_of(const RankRecord& record, int rank, int size) {
  std::uint64_t sum = 0;
  for (const GroupRecord& group : record.groups) {
    const std::uint64_t key = std::hash<std::string>()(group.key);
    const std::uint64_t history = mix_digest(mix_digest(key, group.collectives), group.digest);
    sum += history;
    if (rank == (group.members.empty() ? 0 : group.members.front()))
      sum -= history * (group.members.empty() ? size : group.members.size());
    const auto digest_of = [&](int from, int to, const Messages& messages) -> std::uint64_t {
      if (messages.count == 0) return 0;
      return mix_digest(mix_digest(mix_digest(mix_digest(key, from), to), messages.count), messages.digest);
    };
    for (const PeerRecord& peer : group.peers)
      sum += digest_of(rank, peer.rank, peer.sent) - digest_of(peer.rank, rank, peer.received);
  }
  return sum;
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
  // Before signals, since a launcher that has lost a host signals the others.
  const auto silent = ranks_where(ranks, [](const RankStatus& rank) { return !rank.record && !rank.host.empty(); });
  if (!silent.empty()) return explain_silence(ranks, silent);
  if (const auto found = with_error(Kind::interrupted); !found.empty()) {
    const std::string who =
        found.size() == ranks.size() ? "the run was" : "a signal to " + with_hosts(ranks, found) + " has";
    return {1, fmt::format("{} interrupted{}{}", who, found.size() == ranks.size() ? "" : " the run", witness(ranks))};
  }
  const bool finished = !with_error(Kind::disagreed).empty();
  if (std::string found = find_disagreement(ranks, finished); !found.empty()) return {1, std::move(found)};
  for (const auto explain : {explain_ports, explain_connections}) {
    if (const std::string found = explain(ranks); !found.empty()) return {1, found + witness(ranks)};
  }
  for (const Kind kind : {Kind::failed_call, Kind::disagreed, Kind::stalled, Kind::disconnected}) {
    const std::vector<int> found = with_error(kind);
    if (found.empty()) continue;
    if (kind == Kind::stalled) return {1, explain_stall(ranks, found.front(), timeout_seconds)};
    return {1, fmt::format("{}: {}", with_host(ranks, found.front()), ranks[found.front()].error.text)};
  }
  return {1, "a rank raised the alarm, but none has a fault" + witness(ranks)};
}

}  // namespace tutti
