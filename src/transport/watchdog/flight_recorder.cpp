#include "transport/watchdog/flight_recorder.hpp"

#include <fmt/core.h>

#include "base/units.hpp"

namespace tutti {

std::string Signature::describe() const {
  std::string text(name_of(op));
  if (op == Collective::barrier) return text;
  if (reduces(op)) text += fmt::format(" ({})", name_of(reduction));
  text += fmt::format(" of {} {}", uneven ? "uneven shares of" : with_commas(elems), name_of(dtype));
  if (has_root(op)) text += fmt::format(" with root {}", root);
  return text;
}

GroupLog::GroupLog(const GroupSpec& group, std::string_view name, bool is_world)
    : record_{.key = group.key, .name = std::string(name), .members = is_world ? std::vector<int>() : group.members} {}

void GroupLog::note_change(Signature signature, const Call& call) {
  if (call.uneven()) {
    // In an all-to-all each member has counts of its own.
    std::uint64_t digest = 0;
    if (call.op != Collective::all_to_all) {
      for (const Count count : call.in_counts.empty() ? call.out_counts : call.in_counts)
        digest = mix_digest(digest, count);
    }
    signature.uneven = true;
    signature.elems = static_cast<Count>(digest);
    if (signature == latest_) return;
  }
  constexpr std::size_t kept_streaks = 32;
  const std::lock_guard lock(mutex_);
  latest_ = signature;
  if (record_.streaks.size() == kept_streaks) record_.streaks.erase(record_.streaks.begin());
  record_.streaks.push_back({collectives_, signature});
  for (const Count part : {collectives_.load(), static_cast<Count>(signature.op), static_cast<Count>(signature.dtype),
                           static_cast<Count>(signature.reduction), Count{signature.root}, signature.elems}) {
    record_.digest = mix_digest(record_.digest, part);
  }
}

void GroupLog::note_message(const Call& call, int peer_rank) {
  const std::lock_guard lock(mutex_);
  PeerRecord& peer = peers_[peer_rank];
  peer.rank = peer_rank;
  last_sent_ = call.op == Collective::send;
  last_peer_.store(peer_rank, std::memory_order_relaxed);
  Messages& messages = last_sent_ ? peer.sent : peer.received;
  const Count bytes = call.elems * bytes_of(call.dtype);
  messages = {messages.count + 1, messages.bytes + bytes, mix_digest(messages.digest, bytes)};
}

GroupRecord GroupLog::record() const {
  const std::lock_guard lock(mutex_);
  GroupRecord record = record_;
  record.collectives = collectives_;
  for (const auto& [rank, peer] : peers_) record.peers.push_back(peer);
  return record;
}

std::string GroupLog::describe() const {
  const std::lock_guard lock(mutex_);
  if (const int peer = last_peer_; peer != no_peer)
    return fmt::format("{} rank {}", last_sent_ ? "send to" : "recv from", peer);
  return record_.streaks.empty() ? "a call" : record_.streaks.back().signature.describe();
}

GroupLog& FlightRecorder::add_group(const GroupSpec& group, std::string_view name, bool is_world) {
  const std::lock_guard lock(mutex_);
  return groups_.emplace_back(group, name, is_world);
}

std::string FlightRecorder::place() const {
  const GroupLog* group = group_;
  const char* activity = activity_;
  if (group == nullptr) return activity != nullptr ? activity : "a call";
  return fmt::format("{} (group {})", activity != nullptr ? activity : group->describe(), group->name());
}

RankRecord FlightRecorder::record() const {
  RankRecord record{.waiting = is_wait(ticket()), .place = place()};
  if (const GroupLog* group = group_) record.group_key = group->key();
  const std::lock_guard lock(mutex_);
  for (const GroupLog& group : groups_) record.groups.push_back(group.record());
  return record;
}

}  // namespace tutti
