#pragma once

// Each rank notes what it has issued and what it waits for, so that a fault can be laid at the right rank's door.
// Repeating a collective costs a comparison and a few stores, and never reads the clock.

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "transport/backend.hpp"

namespace tutti {

constexpr std::uint64_t mix_digest(std::uint64_t digest, std::uint64_t value) {
  const std::uint64_t mixed = (digest ^ value) * 0x9e37'79b9'7f4a'7c15;
  return (mixed ^ (mixed >> 32)) + 1;
}

/// What all members must give alike in a collective.
struct Signature {
  Collective op = Collective::send;
  DType dtype = DType::uint8;
  ReduceOp reduction = ReduceOp::sum;
  bool uneven = false;
  int root = 0;
  Count elems = 0;  ///< If uneven, a digest of the counts.

  bool operator==(const Signature&) const = default;
  std::string describe() const;
  static void fields(auto& self, auto& visit) {
    visit(self.op, self.dtype, self.reduction, self.uneven, self.root, self.elems);
  }
};

/// Equal collectives in a row, from the one numbered `first`.
struct Streak {
  Count first = 0;
  Signature signature;
  static void fields(auto& self, auto& visit) { visit(self.first, self.signature); }
};

/// The sends to one peer, or the receives from it.
struct Messages {
  Count count = 0;
  Count bytes = 0;
  std::uint64_t digest = 0;  ///< Of their sizes, in order.
  static void fields(auto& self, auto& visit) { visit(self.count, self.bytes, self.digest); }
};

struct PeerRecord {
  int rank = 0;  ///< In the world.
  Messages sent;
  Messages received;
  static void fields(auto& self, auto& visit) { visit(self.rank, self.sent, self.received); }
};

struct GroupRecord {
  std::string key;
  std::string name;
  std::vector<int> members;  ///< Empty for all ranks.
  Count collectives = 0;
  std::uint64_t digest = 0;     ///< Of all the streaks.
  std::vector<Streak> streaks;  ///< The latest.
  std::vector<PeerRecord> peers;
  static void fields(auto& self, auto& visit) {
    visit(self.key, self.name, self.members, self.collectives, self.digest, self.streaks, self.peers);
  }
};

struct RankRecord {
  bool waiting = false;
  std::string place;      ///< "all_reduce ... in group tp": where it waits, or else last did.
  std::string group_key;  ///< Of that group, if any.
  std::vector<GroupRecord> groups;
  static void fields(auto& self, auto& visit) { visit(self.waiting, self.place, self.group_key, self.groups); }
};

/// The rank's own thread writes, and any thread reads.
class GroupLog {
 public:
  GroupLog(const GroupSpec& group, std::string_view name, bool is_world);

  void note_collective(const Call& call) {
    const Signature signature{call.op,
                              call.dtype,
                              reduces(call.op) ? call.reduction : ReduceOp::sum,
                              false,
                              has_root(call.op) ? call.peer : 0,
                              call.op == Collective::barrier ? 0 : call.elems};
    if (signature != latest_ || call.uneven()) [[unlikely]]
      note_change(signature, call);
    collectives_.store(collectives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    last_peer_.store(no_peer, std::memory_order_relaxed);
  }
  void note_message(const Call& call, int peer_rank);

  GroupRecord record() const;
  /// The latest call.
  std::string describe() const;
  const std::string& key() const { return record_.key; }
  const std::string& name() const { return record_.name; }

 private:
  static constexpr int no_peer = -1;

  void note_change(Signature signature, const Call& call);

  Signature latest_;
  std::atomic<Count> collectives_ = 0;
  std::atomic<int> last_peer_ = no_peer;
  mutable std::mutex mutex_;
  bool last_sent_ = false;
  GroupRecord record_;
  std::map<int, PeerRecord> peers_;
};

class FlightRecorder {
 public:
  /// Marks a scope in which the rank waits for others: in `activity`, or with none in the group's latest call.
  class Waiting {
   public:
    Waiting(FlightRecorder& recorder, const GroupLog* group, const char* activity = nullptr)
        : recorder_(recorder), ticket_(recorder.ticket()) {
      if (is_wait(ticket_)) return;
      recorder.group_.store(group, std::memory_order_release);
      recorder.activity_.store(activity, std::memory_order_relaxed);
      recorder.ticket_.store(ticket_ + 1, std::memory_order_release);
    }
    Waiting(const Waiting&) = delete;
    ~Waiting() {
      if (!is_wait(ticket_)) recorder_.ticket_.store(ticket_ + 2, std::memory_order_release);
    }

   private:
    FlightRecorder& recorder_;
    std::uint64_t ticket_;
  };

  /// The log lasts as long as the flight recorder.
  GroupLog& add_group(const GroupSpec& group, std::string_view name, bool is_world);

  /// Changes whenever a wait starts or ends.
  std::uint64_t ticket() const { return ticket_.load(std::memory_order_acquire); }
  static bool is_wait(std::uint64_t ticket) { return ticket % 2 == 1; }

  std::string place() const;
  RankRecord record() const;

 private:
  std::atomic<std::uint64_t> ticket_ = 0;
  std::atomic<const GroupLog*> group_ = nullptr;
  std::atomic<const char*> activity_ = "the start of the run";
  mutable std::mutex mutex_;
  std::deque<GroupLog> groups_;
};

/// Tells a thread that looks now and then how long a rank has been in one wait.
class StallClock {
 public:
  /// `seconds` have passed since the last look.
  double waited(const FlightRecorder& recorder, double seconds) {
    const std::uint64_t ticket = recorder.ticket();
    waited_ = ticket == ticket_ && FlightRecorder::is_wait(ticket) ? waited_ + seconds : 0;
    ticket_ = ticket;
    return waited_;
  }

 private:
  std::uint64_t ticket_ = 0;
  double waited_ = 0;
};

}  // namespace tutti
