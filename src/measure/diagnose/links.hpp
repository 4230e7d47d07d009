#pragma once

#include <map>

#include "measure/diagnose/rounds.hpp"
#include "results/diagnose.hpp"
#include "transport/transport.hpp"

namespace tutti {

struct Cluster;

/// The times of one test of a link, each of a message there and back.
struct LinkTrips {
  std::vector<double> large_us;
  std::vector<double> small_us;  ///< Of one byte.
};

/// Rate and latency are the best pass's medians, so that a passing disturbance leaves no mark. A link that loses
/// packets has good medians too, so the slow trips are taken over all passes.
LinkHealth health_of_link(std::span<const LinkTrips> passes, Count large_bytes);

/// One rank's side of the link tests. Every rank makes the same calls.
class LinkProber {
 public:
  /// The pairs of a round are tested in this many `turns`. `cluster` may be null.
  LinkProber(Transport& transport, const HostMap& hosts, Count bytes, Count turns, const Cluster* cluster);

  /// On rank 0, the figures of the round's links over all their tests so far.
  std::vector<LinkHealth> test(const PairRound& round);

 private:
  struct History {
    std::vector<LinkTrips> passes;
    Count wrong = 0;
  };

  /// Holds one barrier of all ranks.
  void measure(int first, int second, History& history);
  std::vector<double> trips_us(Communicator& group, std::span<const Call> calls, int trips);
  double expected_gbs(Count first, Count second, Count pairs_at_once) const;

  Transport& transport_;
  const HostMap& hosts_;
  Count turns_;
  const Cluster* cluster_;
  Buffer in_;
  Buffer out_;
  std::map<std::pair<Count, Count>, History> histories_;
  std::uint64_t serial_ = 0;
};

}  // namespace tutti
