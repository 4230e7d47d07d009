#pragma once

#include <map>
#include <vector>

#include "predict/rank_state.hpp"
#include "workload/rendezvous.hpp"

namespace tutti {

/// Matches posted calls with their counterparts, and then resolves their times: a collective starts when its last
/// member does, and a transfer when both ends are ready.
class RendezvousTable {
 public:
  using Id = std::size_t;

  /// `parties` is how many programs meet in a collective.
  Id find_or_add(const RendezvousKey& key, Count parties);

  /// The pending op must be `unmet`, unless it is a buffered send. Programs whose calls it resolves are added to
  /// `woken`.
  void arrive(Id id, RankState& rank, Count program, const PendingOp& pending, std::vector<Count>& woken);

  bool all_met() const;

 private:
  struct Arrival {
    RankState* rank;
    Count program;
    Count serial;
    double start_s;  ///< These two stand for a buffered send, which may have ended and been dropped.
    double end_s;
    bool unmet;
  };

  // A queue for each party: sender and receiver, or the members in the order in which they first came.
  struct Rendezvous {
    std::vector<std::vector<Arrival>> queues;
    std::map<Count, std::size_t> queue_of_program;
    std::size_t met = 0;      ///< The entries of each queue before this one are resolved.
    std::size_t waiting = 0;  ///< Queues with an entry at `met`.
  };

  static void resolve_transfer(const Arrival& send, const Arrival& receive);
  static void resolve_collective(const Rendezvous& rendezvous);

  std::map<RendezvousKey, Id> ids_;
  std::vector<Rendezvous> entries_;
};

}  // namespace tutti
