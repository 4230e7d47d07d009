#pragma once

#include <vector>

#include "predict/rank_state.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {

/// Matches posted calls with their counterparts, and then resolves their times: a collective starts when its last
/// member does, and a transfer when both ends are ready.
class RendezvousTable {
 public:
  struct Arrival {
    RankState* rank;
    Count program;
    Count serial;
    double start_s;  ///< These two stand for a buffered send, which may have ended and been dropped.
    double end_s;
    bool unmet;
  };

  /// A party's calls that wait for their counterparts.
  struct Queue {
    std::size_t size = 0;
    Arrival front{};
    std::vector<Arrival> later;  ///< The last `size - 1` of these.

    bool empty() const { return size == 0; }
    Arrival& push() { return size++ == 0 ? front : later.emplace_back(); }
    void pop();
  };

  /// A program's place at a rendezvous: sender or receiver, or its turn among the members as they first came.
  struct Seat {
    std::size_t rendezvous;
    Queue* own;
    Queue* opposite;  ///< Null in a collective.
    bool receives;
  };

  /// Once for each program. `parties` is how many meet in a collective.
  Seat join(const RendezvousKey& key, Collective op, Count parties);

  /// The pending op must be `unmet`, unless it is a buffered send. Programs whose calls it resolves are added to
  /// `woken`.
  void arrive(const Seat& seat, RankState& rank, Count program, PendingOp& pending, std::vector<Count>& woken);

  bool all_met() const;

  void add_to(Snapshot& snapshot);

 private:
  static constexpr std::size_t none = ~std::size_t{0};

  struct Rendezvous {
    RendezvousKey key;
    std::size_t earlier = none;  ///< The one before it whose key has the same program.
    std::vector<Queue> queues;   ///< One for each party.
    std::size_t joined = 0;
    std::size_t waiting = 0;  ///< In a collective: the queues that are not empty.
  };

  static void resolve_transfer(RankState& rank, PendingOp& pending, bool receives, const Arrival& other);
  static void resolve_collective(Rendezvous& rendezvous, Count program, std::vector<Count>& woken);

  std::vector<std::size_t> latest_;  ///< By the program of a key.
  std::vector<Rendezvous> entries_;
};

}  // namespace tutti
